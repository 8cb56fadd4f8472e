import pytest

from fedmask.common.gpu_memory import GpuMemoryError, convert_gpu_memory_errors


@pytest.mark.parametrize(
    "message",
    [
        "CUDA out of memory. Tried to allocate 2.00 GiB.",
        "CUDA error: out of memory\nCUDA kernel errors might be asynchronously reported",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    ],
)
def test_failed_allocation_is_converted(message):
    with pytest.raises(GpuMemoryError, match="device=cpu"), convert_gpu_memory_errors():
        raise RuntimeError(message)


def test_other_errors_are_not_converted():
    with pytest.raises(RuntimeError, match="illegal"), convert_gpu_memory_errors():
        raise RuntimeError("CUDA error: an illegal memory access was encountered")


def test_command_reports_failed_allocation_in_one_line(cli, monkeypatch):
    def fail_allocation(*_, **__):
        raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    monkeypatch.setattr("fedmask.cli.main.app", fail_allocation)
    result = cli("train")
    assert result.exit_code == 1
    (line,) = result.stderr.splitlines()
    assert "the GPU is out of memory" in line
