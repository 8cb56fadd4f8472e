"""Mock GPUs, for testing the selection of a device on any machine."""

from contextlib import contextmanager
from dataclasses import dataclass

import pytest
import torch

from fedmask.models import devices

NO_KERNEL_ERROR = "CUDA error: no kernel image is available for execution on the device\nDetails"
OUT_OF_MEMORY_ERROR = "CUDA error: out of memory\nDetails"


@dataclass
class MockGpu:
    """A GPU on which every call raises a `RuntimeError` with the message `error`, if it is set."""

    error: str | None = None
    free_bytes: int = 2**33
    reserved_bytes: int = 0


@contextmanager
def mock_gpus(*gpus):
    """Make `fedmask.models.devices` find `gpus` in the block."""

    def get_gpu(device):
        gpu = gpus[device.index or 0]
        if gpu.error:
            raise RuntimeError(gpu.error)
        return gpu

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices, "_run_kernel", get_gpu)
        patch.setattr(torch.cuda, "is_available", lambda: bool(gpus))
        patch.setattr(torch.cuda, "device_count", lambda: len(gpus))
        patch.setattr(torch.cuda, "mem_get_info", lambda device: (get_gpu(device).free_bytes, 0))
        patch.setattr(torch.cuda, "memory_reserved", lambda device: get_gpu(device).reserved_bytes)
        devices.select_device.cache_clear()
        try:
            yield
        finally:
            devices.select_device.cache_clear()
