"""Selecting torch's device, precision and thread count.

Importing this module lowers torch's default thread count to the process's CPU quota.
"""

import os
import warnings
from functools import cache
from typing import NamedTuple

import torch

from fedmask.common.device_name import validate_device_name
from fedmask.common.errors import ConfigError, get_first_line
from fedmask.common.gpu_memory import is_gpu_memory_error
from fedmask.common.logging import logger
from fedmask.common.resources import get_cpu_count

MIN_GPU_MEMORY_BYTES = 2**30
"""With less available memory, a GPU is not selected by `auto`, nor for a site's task."""

_CPU = torch.device("cpu")


class DeviceSelection(NamedTuple):
    """A device and, if `auto` selected the CPU, the reason why it selected no GPU."""

    device: torch.device
    fallback_reason: str | None = None

    def format_description(self) -> str:
        """Return the device's name, with the reason if there is one."""
        if self.fallback_reason:
            return f"{self.device}, because {self.fallback_reason}"
        return str(self.device)


@cache
def select_device(name: str) -> DeviceSelection:
    """Select the device for `cpu`, `cuda`, `cuda:N` or `auto`, once in each process.

    `auto` is the first GPU that runs a kernel and has enough memory, or else the CPU.

    Raises:
        ConfigError: `name` is unknown, or is a GPU that is missing or cannot run a kernel.
    """
    validate_device_name(name)
    if name == "cpu":
        return DeviceSelection(_CPU)
    if name == "auto":
        return _select_automatically()
    device = torch.device(name)
    is_missing = (device.index or 0) >= torch.cuda.device_count()
    if reason := "no such GPU" if is_missing else _probe_driver() or _probe_kernel(device):
        raise ConfigError(f"device={name}: {reason}", "use device=cpu")
    return DeviceSelection(device)


def resolve_device(name: str) -> torch.device:
    """Return the device of `select_device`."""
    return select_device(name).device


def select_task_device(device: torch.device) -> torch.device:
    """Return `device`, or the CPU if it is a GPU whose memory other processes occupy now."""
    if device.type == "cuda" and (reason := _probe_memory(device)):
        logger.warning("Using the CPU for this task, because %s", reason)
        return _CPU
    return device


def create_autocast(device: torch.device) -> torch.autocast:
    """Return a bfloat16 autocast context, which is disabled without hardware support.

    Emulated bfloat16 is slower than float32.
    """
    if device.type != "cuda":
        return torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported())
    with torch.cuda.device(device):  # Both calls query the current GPU.
        is_supported = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.autocast("cuda", torch.bfloat16, enabled=is_supported)


def limit_default_threads() -> None:
    """Lower torch's thread count to `get_cpu_count`, unless `OMP_NUM_THREADS` sets it."""
    cpu_count = get_cpu_count()
    if "OMP_NUM_THREADS" not in os.environ and torch.get_num_threads() > cpu_count:
        torch.set_num_threads(cpu_count)


def _select_automatically() -> DeviceSelection:
    reason = _probe_driver()
    if reason is None:
        reasons = []
        for index in range(torch.cuda.device_count()):
            device = torch.device("cuda", index)
            if not (reason := _probe_kernel(device) or _probe_memory(device)):
                return DeviceSelection(device)
            reasons.append(reason)
        reason = ", and ".join(reasons)
    if torch.cuda.device_count():
        logger.warning("device=auto: using the CPU, because %s", reason)
    return DeviceSelection(_CPU, reason)


def _probe_driver() -> str | None:
    """Return why CUDA cannot be initialized, or None if it can."""
    # torch reports an outdated driver only in a warning.
    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        if torch.cuda.is_available():
            return None
    if caught_warnings:
        return str(caught_warnings[0].message).partition(". ")[0]
    if not torch.backends.cuda.is_built():  # type: ignore[no-untyped-call]
        return "this build of torch has no CUDA support"
    return "no NVIDIA GPU was found"


def _probe_kernel(device: torch.device) -> str | None:
    """Return why `device` cannot run a kernel, or None. A lack of memory is not permanent."""
    try:
        with warnings.catch_warnings(action="ignore"):  # They repeat the error in many lines.
            _run_kernel(device)
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        if not is_gpu_memory_error(error):
            return f"{device} cannot run torch {torch.__version__} ({get_first_line(error)})"
    return None


def _run_kernel(device: torch.device) -> None:
    torch.ones(1, device=device).add(1).item()


def _probe_memory(device: torch.device) -> str | None:
    """Return why `device` has too little memory for this process, or None."""
    try:
        free_bytes, _ = torch.cuda.mem_get_info(device)
    except RuntimeError as error:  # The CUDA context itself needs memory.
        return f"{device} is unavailable ({get_first_line(error)})"
    # With the process's own reservation, the result does not depend on a site's private data.
    available_bytes = free_bytes + torch.cuda.memory_reserved(device)
    if available_bytes >= MIN_GPU_MEMORY_BYTES:
        return None
    return (
        f"{device} has {available_bytes // 2**20} MiB available, "
        f"of the required {MIN_GPU_MEMORY_BYTES // 2**20} MiB"
    )


limit_default_threads()
