"""En-PAN, FMD-Yolo's neck: PANet's two paths, through five "Yolo Residual" blocks."""

from itertools import pairwise
from typing import override

import torch
from timm.layers import DropBlock2d, SqueezeExcite
from torch import Tensor, nn

from fedmask.models.blocks import SpatialPyramidPooling, build_conv_bn_leaky, upsample_2x
from fedmask.models.component_config import PanNeckConfig

# The paper gives neither value; these are PP-YOLO's.
_DROP_PROBABILITY = 0.1
_DROP_BLOCK_SIZE = 3


class CoordinateChannels(nn.Module):
    """Appends CoordConv's two channels: the x and y of each cell's center, between -1 and 1."""

    CHANNEL_COUNT = 2

    @override
    def forward(self, x: Tensor) -> Tensor:
        ones = torch.ones_like(x[:, :1], dtype=torch.float32)
        ramps = [(2 * ones.cumsum(axis) - 1) / ones.sum(axis, keepdim=True) - 1 for axis in (3, 2)]
        return torch.cat([x, *(ramp.to(x.dtype) for ramp in ramps)], 1)


class YoloResidual(nn.Module):
    """A branch of `depth` CoordConv blocks and a squeeze-and-excitation branch, concatenated.

    With `use_spp`, spatial pyramid pooling precedes the middle block.
    """

    def __init__(self, in_channels: int, width: int, depth: int, *, use_spp: bool = False) -> None:
        super().__init__()
        branch_width = width // 2
        self.left = build_conv_bn_leaky(in_channels, branch_width, kernel_size=1)
        for index in range(depth):
            channels = branch_width
            if use_spp and index == depth // 2:
                self.left.append(SpatialPyramidPooling())
                channels *= SpatialPyramidPooling.EXPANSION
            self.left.append(CoordinateChannels())
            channels += CoordinateChannels.CHANNEL_COUNT
            self.left += build_conv_bn_leaky(channels, branch_width, kernel_size=1)
            self.left += build_conv_bn_leaky(branch_width, branch_width)
        self.left.append(DropBlock2d(_DROP_PROBABILITY, _DROP_BLOCK_SIZE))
        self.right = build_conv_bn_leaky(in_channels, branch_width, kernel_size=1)
        self.right.append(SqueezeExcite(branch_width))
        self.mix = build_conv_bn_leaky(2 * branch_width, width, kernel_size=1)

    @override
    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.mix(torch.cat([self.left(x), self.right(x)], 1))
        return output


class EnPan(nn.Module):
    """A top-down path (`up`, `downwards`), then a bottom-up path (`down`, `upwards`)."""

    def __init__(self, in_channels: list[int], config: PanNeckConfig) -> None:
        super().__init__()
        self.out_channels = list(config.widths)
        width_pairs = list(pairwise(config.widths))
        # The paper does not say where SPP goes. As in PP-YOLO, only the coarsest level has it.
        self.top = YoloResidual(in_channels[-1], config.widths[-1], config.depth, use_spp=True)
        self.up = nn.ModuleList(
            build_conv_bn_leaky(coarse, fine, kernel_size=1) for fine, coarse in width_pairs
        )
        self.downwards = nn.ModuleList(
            YoloResidual(channels + width, width, config.depth)
            for channels, width in zip(in_channels[:-1], config.widths[:-1], strict=True)
        )
        self.down = nn.ModuleList(
            build_conv_bn_leaky(fine, fine, stride=2) for fine, _ in width_pairs
        )
        self.upwards = nn.ModuleList(
            YoloResidual(fine + coarse, coarse, config.depth) for fine, coarse in width_pairs
        )

    @override
    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        levels = [*levels[:-1], self.top(levels[-1])]
        for index in reversed(range(len(self.up))):
            upsampled = upsample_2x(self.up[index](levels[index + 1]))
            levels[index] = self.downwards[index](torch.cat([levels[index], upsampled], 1))
        for index in range(len(self.down)):
            downsampled = self.down[index](levels[index])
            levels[index + 1] = self.upwards[index](torch.cat([downsampled, levels[index + 1]], 1))
        return levels
