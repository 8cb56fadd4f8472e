"""3x3 convolutions of 2x2 feature maps as matrix products, for training on a CPU.

Such maps end an SRNet at 32 pixels. Most of the kernel then covers padding, and oneDNN's weight
gradient takes four times as long as its forward pass.

Along one axis, y0 = w1 x0 + w2 x1 and y1 = w0 x0 + w1 x1 need only three products (Karatsuba):
w1 (x0 + x1), (w2 - w1) x1 and (w0 - w1) x0. Both axes together need 9 instead of 36.
"""

from functools import cache

import torch
from torch import Tensor, nn

_SIDE = 2
_INPUT_TRANSFORM = ((1, 1), (0, 1), (1, 0))
_KERNEL_TRANSFORM = ((0, 1, 0), (0, -1, 1), (1, -1, 0))
_OUTPUT_TRANSFORM = ((1, 1, 0), (1, 0, 1))
_PRODUCT_COUNT = 9


def is_supported_convolution(layer: nn.Conv2d) -> bool:
    """Return whether `forward_convolution` can replace the forward pass of `layer`."""
    return (
        type(layer) is nn.Conv2d
        and layer.kernel_size == (3, 3)
        and layer.stride == layer.padding == layer.dilation == (1, 1)
        and layer.padding_mode == "zeros"
        and layer.groups == 1
        and layer.bias is None
    )


def forward_convolution(layer: nn.Conv2d, x: Tensor) -> Tensor:
    """Apply `layer` to (n, c, h, w), with matrix products if it trains in float32 on a 2x2 map."""
    is_float32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    is_small = x.shape[2:] == (_SIDE, _SIDE)
    # The result is channels-last, and must not change the layout: Opacus depends on it.
    if not (layer.training and is_small and is_float32 and x.is_cpu and not x.is_contiguous()):
        return nn.Conv2d.forward(layer, x)
    out_channels, in_channels = layer.weight.shape[:2]
    kernels = _transform_pixels(_KERNEL_TRANSFORM, layer.weight.permute(2, 3, 0, 1))
    inputs = _transform_pixels(_INPUT_TRANSFORM, x.permute(2, 3, 0, 1))
    products = torch.bmm(
        inputs.view(_PRODUCT_COUNT, len(x), in_channels),
        kernels.view(_PRODUCT_COUNT, out_channels, in_channels).mT,
    )
    y = _transform_pixels(_OUTPUT_TRANSFORM, products).view(_SIDE, _SIDE, len(x), out_channels)
    return y.permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)


def _transform_pixels(rows: tuple[tuple[int, ...], ...], pixels: Tensor) -> Tensor:
    """Apply the matrix `rows` along both spatial axes, with which `pixels` starts."""
    matrix = _build_2d_transform(rows)
    return matrix @ pixels.reshape(matrix.shape[1], -1)


@cache
def _build_2d_transform(rows: tuple[tuple[int, ...], ...]) -> Tensor:
    with torch.inference_mode(False):
        matrix = torch.tensor(rows, dtype=torch.float32)
        return torch.kron(matrix, matrix)
