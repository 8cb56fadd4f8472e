"""Recognizing that a GPU is out of memory, without importing torch."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from fedmask.common.errors import FedmaskError

# Only torch's allocator has its own exception type. The driver, cuBLAS and cuDNN have none.
_OUT_OF_MEMORY_PATTERN = re.compile(
    r"CUDA (error: )?out of memory|CU(BLAS|DNN)_STATUS_\w*ALLOC(ATION)?_FAILED"
)


class GpuMemoryError(FedmaskError):
    """An allocation on a GPU failed."""


def is_gpu_memory_error(error: Exception) -> bool:
    """Return whether torch raised `error` because an allocation on a GPU failed."""
    return isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY_PATTERN.search(str(error)))


@contextmanager
def convert_gpu_memory_errors() -> Iterator[None]:
    """Raise `GpuMemoryError` instead of torch's errors for a failed allocation in the block."""
    try:
        yield
    except RuntimeError as error:
        if not is_gpu_memory_error(error):
            raise
        raise GpuMemoryError(
            "the GPU is out of memory",
            "stop other programs that use it, lower batch_size for training, or set device=cpu",
        ) from None
