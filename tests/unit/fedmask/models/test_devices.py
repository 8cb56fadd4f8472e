import warnings
from contextlib import contextmanager

import pytest
import torch

from fedmask.common.errors import ConfigError
from fedmask.common.gpu_memory import GpuMemoryError, convert_gpu_memory_errors
from fedmask.models import devices
from fedmask.models.devices import (
    create_autocast,
    limit_default_threads,
    resolve_device,
    select_device,
    select_task_device,
)
from tests.helpers.gpus import NO_KERNEL_ERROR, OUT_OF_MEMORY_ERROR, MockGpu, mock_gpus
from tests.helpers.torch import requires_cuda

CPU = torch.device("cpu")
OLD_GPU = MockGpu(NO_KERNEL_ERROR)
FULL_GPU = MockGpu(OUT_OF_MEMORY_ERROR)


@pytest.mark.parametrize(
    ("name", "gpus", "expected"),
    [
        ("cpu", [MockGpu()], "cpu"),
        ("auto", [MockGpu()], "cuda:0"),
        ("auto", [OLD_GPU, FULL_GPU, MockGpu()], "cuda:2"),
        ("cuda:1", [OLD_GPU, MockGpu()], "cuda:1"),
        ("cuda", [FULL_GPU], "cuda"),
    ],
)
def test_device_resolution(name, gpus, expected):
    with mock_gpus(*gpus):
        assert select_device(name).format_description() == expected


@pytest.mark.parametrize(
    ("gpu", "reason"),
    [(OLD_GPU, "no kernel image"), (FULL_GPU, "out of memory"), (MockGpu(None, 2**20), " 1 MiB")],
)
def test_auto_falls_back_with_one_warning(gpu, reason, caplog):
    with mock_gpus(gpu):
        assert resolve_device("auto") == CPU
        description = select_device("auto").format_description()
    assert description.startswith("cpu, because cuda:0")
    assert reason in description
    (line,) = caplog.text.splitlines()
    assert reason in line


def test_auto_without_gpus_logs_nothing(caplog):
    with mock_gpus():
        assert select_device("auto").format_description().startswith("cpu, because ")
    assert not caplog.text


def test_outdated_driver_is_reported():
    def warn_of_driver():
        warnings.warn("The NVIDIA driver is too old (found 11040). Please update", stacklevel=1)
        return False

    with mock_gpus(MockGpu()), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", warn_of_driver)
        assert select_device("auto") == (CPU, "The NVIDIA driver is too old (found 11040)")
        with pytest.raises(ConfigError, match="too old"):
            resolve_device("cuda")


@pytest.mark.parametrize("name", ["gpu", "mps", "cuda:", "cuda:00", "cuda:99", "cuda:1"])
def test_unknown_missing_or_unsupported_device_is_rejected(name):
    with mock_gpus(MockGpu(), OLD_GPU), pytest.raises(ConfigError, match=f"device={name}"):
        resolve_device(name)


def test_task_uses_the_cpu_while_other_processes_occupy_the_gpu():
    gpu = MockGpu(free_bytes=0)
    device = torch.device("cuda")
    with mock_gpus(gpu):
        assert select_task_device(device) == CPU
        gpu.reserved_bytes = devices.MIN_GPU_MEMORY_BYTES
        assert select_task_device(device) == device


@pytest.mark.parametrize("is_supported", [True, False])
def test_autocast_requires_hardware_support(monkeypatch, is_supported):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: is_supported)
    with create_autocast(CPU):
        assert torch.is_autocast_enabled("cpu") == is_supported


@pytest.mark.parametrize(("supported_index", "expected"), [(0, False), (1, True)])
def test_autocast_queries_the_selected_gpu(monkeypatch, supported_index, expected):
    index_stack = [0]

    @contextmanager
    def set_current_device(device):
        index_stack.append(device.index)
        yield
        index_stack.pop()

    monkeypatch.setattr(torch.cuda, "device", set_current_device)
    monkeypatch.setattr(
        torch.cuda, "is_bf16_supported", lambda **_: index_stack[-1] == supported_index
    )
    monkeypatch.setattr(torch, "autocast", lambda *_, enabled: enabled)
    assert create_autocast(torch.device("cuda:1")) is expected


@pytest.mark.parametrize(
    ("cpu_count", "environment", "expected"),
    [(2, {}, [2]), (16, {}, []), (2, {"OMP_NUM_THREADS": "8"}, [])],
)
def test_default_threads_are_limited_to_the_quota(monkeypatch, cpu_count, environment, expected):
    thread_counts = []
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(devices, "get_cpu_count", lambda: cpu_count)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr(torch, "set_num_threads", thread_counts.append)
    limit_default_threads()
    assert thread_counts == expected


@requires_cuda
def test_cuda_is_usable_after_a_failed_allocation():
    device = resolve_device("auto")
    assert device.type == "cuda"
    with pytest.raises(GpuMemoryError), convert_gpu_memory_errors():
        torch.empty(2**42, dtype=torch.uint8, device=device)
    assert select_task_device(device) == device
    assert torch.ones(2, device=device).sum().item() == 2
