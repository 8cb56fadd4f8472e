"""Fast forward passes: memory layout, mixed precision, compilation and oneDNN workarounds."""

import ctypes
import platform
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedmask.models.devices import create_autocast
from fedmask.training.small_convolutions import forward_convolution, is_supported_convolution

ForwardFunction = Callable[[Tensor], Any]
"""Maps an (n, 3, h, w) batch to a tensor or, for Faster R-CNN, to a list of feature maps."""

_AVX512_FLOAT_COUNT = 16
# Options of glibc's mallopt
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_RETAINED_BYTES = 2**30


def retain_freed_memory() -> None:
    """Stop glibc from unmapping freed tensors, which would cause page faults in every step."""
    libc_name, _ = platform.libc_ver()
    if libc_name == "glibc":
        for option in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, _RETAINED_BYTES)


def copy_to_device(array: NDArray[np.generic], device: torch.device) -> Tensor:
    """Copy `array` to `device` without waiting for its queued work. float64 becomes float32."""
    if array.dtype == np.float64:
        array = array.astype(np.float32)
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor


def accelerate_network(
    network: nn.Module, device: torch.device, *, compile: bool = False
) -> ForwardFunction:
    """Move `network` to `device`, and return a mixed-precision forward pass with float32 output."""
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            _replace_narrow_stride(layer)
            if device.type == "cpu" and _recompute_small_map not in layer._forward_hooks.values():
                layer.register_forward_hook(_recompute_small_map)
            if device.type == "cpu" and not compile and is_supported_convolution(layer):
                layer.forward = partial(forward_convolution, layer)  # type: ignore[method-assign]
    if device.type == "cuda":
        # Autotuning, like compilation, is worth its cost only if shapes recur for a long time.
        torch.backends.cudnn.benchmark = compile
    module = torch.compile(network, mode="reduce-overhead", dynamic=False) if compile else network

    def forward(bgr: Tensor) -> Tensor | list[Tensor]:
        with create_autocast(device):
            output = module(bgr.contiguous(memory_format=torch.channels_last))
        if isinstance(output, Tensor):
            return output.float()
        return [feature_map.float() for feature_map in output]

    return forward


def _replace_narrow_stride(layer: nn.Conv2d) -> None:
    """Replace the stride of a 1x1 convolution with few channels by subsampling its input.

    The result is the same. With the stride, oneDNN's backward pass crashes, hangs or is wrong:
    github.com/uxlfoundation/oneDNN, #6035.
    """
    row_stride, column_stride = layer.stride
    is_pointwise = layer.kernel_size == (1, 1) and layer.padding == (0, 0)
    is_strided = row_stride * column_stride > 1
    if is_pointwise and is_strided and layer.in_channels < _AVX512_FLOAT_COUNT:
        layer.stride = (1, 1)
        layer.register_forward_pre_hook(
            lambda _, inputs: inputs[0][..., ::row_stride, ::column_stride]
        )


def _recompute_small_map(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    """Repeat a convolution in float32 if its input is no larger than its padding.

    oneDNN's bfloat16 gradient is wrong for such an input.
    """
    padding = cast("nn.Conv2d", layer).padding
    if output.dtype != torch.bfloat16 or isinstance(padding, str):
        return output
    feature_map = inputs[0]
    if min(feature_map.shape[-2:]) > max(padding):
        return output
    with torch.autocast("cpu", enabled=False):
        float32_output: Tensor = layer.forward(feature_map.float())
    return float32_output.to(output.dtype)
