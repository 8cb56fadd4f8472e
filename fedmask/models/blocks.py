"""Layers that several networks use."""

from typing import override

import torch
from torch import Tensor, nn

_IMAGENET_MEAN_RGB = (123.675, 116.28, 103.53)
_IMAGENET_STD_RGB = (58.395, 57.12, 57.375)
_LEAKY_RELU_SLOPE = 0.1


def build_conv_bn(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    """Build a convolution with batch normalization. It pads unless `kernel_size <= stride`."""
    padding = dilation * (kernel_size - 1) // 2 if kernel_size > stride else 0
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, dilation, bias=False),
        nn.BatchNorm2d(out_channels),
    )


def build_conv_bn_relu(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    """Build a convolution with batch normalization and ReLU."""
    layers = build_conv_bn(in_channels, out_channels, kernel_size, stride, dilation)
    return layers.append(nn.ReLU(inplace=True))


def build_conv_bn_leaky(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1
) -> nn.Sequential:
    """Build a convolution with batch normalization and leaky ReLU."""
    layers = build_conv_bn(in_channels, out_channels, kernel_size, stride)
    return layers.append(nn.LeakyReLU(_LEAKY_RELU_SLOPE, inplace=True))


def upsample_2x(x: Tensor, crop_to: Tensor | None = None) -> Tensor:
    """Double the height and width of (n, c, h, w) by nearest-neighbor upsampling.

    It copies whole channels-last pixels, which runtimes do much faster than `interpolate`.
    The result is cropped to the height and width of `crop_to`, which may be odd.
    """
    batch_size, channels, height, width = x.shape
    copies = x.permute(0, 2, 3, 1).reshape(-1, 1, width, 1, channels).expand(-1, 2, -1, 2, -1)
    pixels = copies.reshape(batch_size, 2 * height, 2 * width, channels)
    if crop_to is not None:
        pixels = pixels[:, : crop_to.shape[2], : crop_to.shape[3]]
    return pixels.permute(0, 3, 1, 2)


class SpatialPyramidPooling(nn.Module):
    """Concatenates the input with its 5x5, 9x9 and 13x13 max pools, as three chained 5x5 pools."""

    EXPANSION = 4
    """Output channels per input channel."""

    @override
    def forward(self, x: Tensor) -> Tensor:
        scales = [x]
        for _ in range(self.EXPANSION - 1):
            scales.append(nn.functional.max_pool2d(scales[-1], kernel_size=5, stride=1, padding=2))
        return torch.cat(scales, 1)


class ResidualBlock(nn.Module):
    """ResNet's basic block around any two convolutions. The default shortcut is the identity."""

    def __init__(
        self, first: nn.Module, second: nn.Module, shortcut: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.body = nn.Sequential(first, nn.ReLU(inplace=True), second)
        self.shortcut = nn.Identity() if shortcut is None else shortcut

    @override
    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.relu(self.body(x) + self.shortcut(x), inplace=True)


class ImageNetNormalization(nn.Module):
    """Converts BGR from 0 to 255 to the standardized RGB that timm's weights expect."""

    @override
    def forward(self, bgr: Tensor) -> Tensor:
        planes = zip(bgr.flip(1).chunk(3, 1), _IMAGENET_MEAN_RGB, _IMAGENET_STD_RGB, strict=True)
        return torch.cat([(plane - mean) / std for plane, mean, std in planes], 1)
