"""The kinds of convolution kernels, which optimizers and quantization treat differently."""

from collections.abc import Sequence

_KERNEL_RANK = 4
_IMAGE_CHANNELS = 3


def is_kernel(shape: Sequence[int]) -> bool:
    """Return whether a parameter of `shape` is the kernel of a 2D convolution."""
    return len(shape) == _KERNEL_RANK


def is_inner_kernel(shape: Sequence[int]) -> bool:
    """Return whether a parameter suits Muon. Input layers, 1x1 kernels and vectors suit Adam."""
    if not is_kernel(shape):
        return False
    _, in_channels, kernel_height, _ = shape
    return in_channels > _IMAGE_CHANNELS and kernel_height > 1
