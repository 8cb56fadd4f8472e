"""DRFL's neck: FPN levels P3 to P5, with an ERFC module on each."""

from typing import override

import torch
from torch import Tensor, nn

from fedmask.models.blocks import build_conv_bn_relu, upsample_2x
from fedmask.models.component_config import ErfcNeckConfig


class Erfc(nn.Module):
    """The enhanced receptive field context module (DRFL paper, section 3.2, figure 6c).

    With `dilated`, one convolution with dilation 2 replaces the two plain ones of SSH's context
    module, and has the same receptive field.
    """

    def __init__(self, width: int, *, dilated: bool) -> None:
        super().__init__()
        context_width = width // 4
        self.local = build_conv_bn_relu(width, width // 2)
        self.reduce = build_conv_bn_relu(width, context_width)
        self.near = build_conv_bn_relu(context_width, context_width)
        if dilated:
            self.far = build_conv_bn_relu(context_width, context_width, dilation=2)
        else:
            self.far = nn.Sequential(
                build_conv_bn_relu(context_width, context_width),
                build_conv_bn_relu(context_width, context_width),
            )

    @override
    def forward(self, x: Tensor) -> Tensor:
        context = self.reduce(x)
        return torch.cat([self.local(x), self.near(context), self.far(context)], 1)


class ErfcPyramid(nn.Module):
    """A top-down feature pyramid, followed by `Erfc` on each level."""

    def __init__(self, in_channels: list[int], config: ErfcNeckConfig) -> None:
        super().__init__()
        width = config.width
        self.out_channels = [width] * len(in_channels)
        self.lateral = nn.ModuleList(
            build_conv_bn_relu(channels, width, kernel_size=1) for channels in in_channels
        )
        self.smooth = nn.ModuleList(
            build_conv_bn_relu(width, width) if config.smooth else nn.Identity()
            for _ in in_channels[1:]
        )
        self.context = nn.ModuleList(Erfc(width, dilated=config.dilated) for _ in in_channels)

    @override
    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        levels = [lateral(level) for lateral, level in zip(self.lateral, levels, strict=True)]
        for index in reversed(range(len(self.smooth))):
            upsampled = upsample_2x(levels[index + 1], crop_to=levels[index])
            levels[index] = self.smooth[index](levels[index] + upsampled)
        return [context(level) for context, level in zip(self.context, levels, strict=True)]
