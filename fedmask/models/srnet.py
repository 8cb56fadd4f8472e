"""SRNet, the mask classifier, and the layer with which its kernel sizes are searched."""

from collections.abc import Callable
from typing import override

import torch
from torch import Tensor, nn

from fedmask.models.blocks import ResidualBlock, build_conv_bn, build_conv_bn_relu
from fedmask.models.config import KERNEL_SIZES, SrnetConfig
from fedmask.models.srnet_layout import get_stem, list_basic_blocks, list_block_stages
from fedmask.vision.labels import Label

ConvFactory = Callable[[int, int, int, int, int], nn.Module]
"""Builds a searched convolution from the fields of a `ConvShape`."""

_BOTTLENECK_EXPANSION = 4


class Srnet(nn.Sequential):
    """ResNet18's or ResNet50's four stages, with a kernel and dilation per searched convolution.

    It maps (n, 3, size, size) BGR from 0 to 255 to (n, 3) logits.
    `conv_factory=MixedKernelConv` gives the network of the paper's search.
    """

    def __init__(self, config: SrnetConfig, conv_factory: ConvFactory = build_conv_bn) -> None:
        build_blocks = _build_bottleneck_blocks if config.bottleneck else _build_basic_blocks
        blocks, feature_count = build_blocks(config, conv_factory)
        super().__init__(
            build_conv_bn_relu(*get_stem(config).shape),
            *blocks,
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(feature_count, len(Label)),
        )


class MixedKernelConv(nn.Module):
    """A learned weighted sum of one convolution for each of `KERNEL_SIZES` (DRFL paper, figure 7).

    It is a `ConvFactory` that ignores the kernel size.
    """

    def __init__(
        self, in_channels: int, out_channels: int, _kernel_size: int, stride: int, dilation: int = 1
    ) -> None:
        super().__init__()
        # Without an affine scale, a branch can gain influence only through its weight.
        self.branches = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(
                    in_channels,
                    out_channels,
                    size,
                    stride,
                    dilation * (size // 2),
                    dilation,
                    bias=False,
                ),
                nn.BatchNorm2d(out_channels, affine=False),
            )
            for size in KERNEL_SIZES
        )
        self.logits = nn.Parameter(torch.zeros(len(KERNEL_SIZES)))

    def compute_branch_weights(self) -> Tensor:
        """Return the weight of each of `KERNEL_SIZES`. They sum to 1."""
        return self.logits.softmax(0)

    @override
    def forward(self, x: Tensor) -> Tensor:
        pairs = zip(self.compute_branch_weights(), self.branches, strict=True)
        return torch.stack([weight * branch(x) for weight, branch in pairs]).sum(0)


def _build_basic_blocks(
    config: SrnetConfig, conv_factory: ConvFactory
) -> tuple[list[ResidualBlock], int]:
    """Return ResNet18's 8 blocks, with two searched convolutions each, and the output width."""
    blocks = [
        ResidualBlock(
            conv_factory(*first.shape),
            conv_factory(*second.shape),
            build_conv_bn(*shortcut.shape) if shortcut else None,
        )
        for first, second, shortcut in list_basic_blocks(config)
    ]
    return blocks, config.stage_widths[-1]


def _build_bottleneck_blocks(
    config: SrnetConfig, conv_factory: ConvFactory
) -> tuple[list[ResidualBlock], int]:
    """Return ResNet50's 16 blocks, with one searched convolution each, and the output width."""
    blocks = []
    in_channels = config.stage_widths[0]
    rows = zip(list_block_stages(config), config.kernels, config.conv_dilations, strict=True)
    for (stage, stride), kernel_size, dilation in rows:
        inner_channels = config.stage_widths[stage]
        out_channels = _BOTTLENECK_EXPANSION * inner_channels
        first = nn.Sequential(
            build_conv_bn_relu(in_channels, inner_channels, kernel_size=1),
            conv_factory(inner_channels, inner_channels, kernel_size, stride, dilation),
        )
        second = build_conv_bn(inner_channels, out_channels, kernel_size=1)
        shortcut = None
        if stride > 1 or in_channels != out_channels:
            shortcut = build_conv_bn(in_channels, out_channels, kernel_size=1, stride=stride)
        blocks.append(ResidualBlock(first, second, shortcut))
        in_channels = out_channels
    return blocks, in_channels
