"""AM-NFPN: PANet with hybrid attention and weighted cross-stage links (its paper, section 3.3)."""

import math
from itertools import pairwise
from typing import override

import torch
from torch import Tensor, nn

from fedmask.models.blocks import SpatialPyramidPooling, build_conv_bn_leaky, upsample_2x
from fedmask.models.component_config import PanNeckConfig

# The fraction of channels in the important group. It is HAM's; the AM-NFPN paper gives none.
_SEPARATION_RATE = 0.6


class HybridAttention(nn.Module):
    """The hybrid attention module, HAM (section 2.4; Li et al. 2022).

    Channel attention ranks the channels. Spatial attention then gates the important channels and
    the others separately.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.pool_weights = nn.Parameter(torch.full((2,), 0.5))
        kernel_size = int(math.log2(width) / 2 + 0.5) | 1  # ECA-Net's rule; `| 1` makes it odd.
        self.channel = nn.Conv1d(1, 1, kernel_size, padding="same", bias=False)
        self.spatial = nn.Sequential(
            nn.Conv2d(2, 1, 7, padding=3, bias=False), nn.BatchNorm2d(1), nn.ReLU(), nn.Sigmoid()
        )
        self._important_count = 2 * round(_SEPARATION_RATE * width / 2)

    @override
    def forward(self, x: Tensor) -> Tensor:
        mean_weight, max_weight = 0.5 + self.pool_weights
        pooled = mean_weight * x.mean((2, 3)) + max_weight * x.amax((2, 3))
        logits = self.channel(pooled[:, None])[:, 0]
        refined = x * logits.sigmoid()[..., None, None]

        zeros = torch.zeros_like(logits)
        is_important = zeros.scatter(1, logits.topk(self._important_count).indices, 1.0)
        groups = [refined * mask[..., None, None] for mask in (is_important, 1 - is_important)]
        group_sizes = (self._important_count, x.shape[1] - self._important_count)
        descriptors = [
            torch.stack([group.sum(1) / size, group.amax(1)], 1)
            for group, size in zip(groups, group_sizes, strict=True)
        ]
        # Both groups form one batch, or batch normalization's running statistics would fit neither.
        important_gate, other_gate = self.spatial(torch.cat(descriptors)).chunk(2)
        output: Tensor = groups[0] * important_gate + groups[1] * other_gate
        return output


class CrossStageLink(nn.Module):
    """Mixes a fused level with the backbone's: the outer f1 of equations 15 to 17.

    The paper does not give the two weights, so they are learned.
    """

    def __init__(self, width: int, backbone_channels: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.ones(2))
        self.mix = build_conv_bn_leaky(width + backbone_channels, width, kernel_size=1)

    @override
    def forward(self, fused: Tensor, backbone_level: Tensor) -> Tensor:
        weighted = [self.weights[0] * fused, self.weights[1] * backbone_level]
        output: Tensor = self.mix(torch.cat(weighted, 1))
        return output


class AmNfpn(nn.Module):
    """A top-down path (`up`, `attend`), a bottom-up path (`down`, `fuse`), then `links`."""

    def __init__(self, in_channels: list[int], config: PanNeckConfig) -> None:
        super().__init__()
        self.out_channels = list(config.widths)
        channel_pairs = list(zip(in_channels, config.widths, strict=True))
        width_pairs = list(pairwise(config.widths))
        top_width = config.widths[-1]
        pooled_width = SpatialPyramidPooling.EXPANSION * top_width
        self.lateral = nn.ModuleList(
            build_conv_bn_leaky(channels, width, kernel_size=1) for channels, width in channel_pairs
        )
        self.top = nn.Sequential(
            HybridAttention(top_width),
            SpatialPyramidPooling(),
            HybridAttention(pooled_width),
            _build_fusion(pooled_width, top_width, depth=1),
        )
        self.up = nn.ModuleList(
            build_conv_bn_leaky(coarse, fine, kernel_size=1) for fine, coarse in width_pairs
        )
        self.attend = nn.ModuleList(  # f2, equation 14
            nn.Sequential(
                HybridAttention(2 * fine),
                _build_fusion(2 * fine, fine, config.depth),
                HybridAttention(fine),
            )
            for fine, _ in width_pairs
        )
        self.down = nn.ModuleList(
            build_conv_bn_leaky(fine, coarse, stride=2) for fine, coarse in width_pairs
        )
        self.fuse = nn.ModuleList(
            _build_fusion(2 * coarse, coarse, config.depth) for _, coarse in width_pairs
        )
        self.links = nn.ModuleList(
            CrossStageLink(width, channels) for channels, width in channel_pairs
        )

    @override
    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        fused = [lateral(level) for lateral, level in zip(self.lateral, levels, strict=True)]
        fused[-1] = self.top(fused[-1])
        for index in reversed(range(len(self.up))):
            upsampled = upsample_2x(self.up[index](fused[index + 1]))
            fused[index] = self.attend[index](torch.cat([fused[index], upsampled], 1))
        for index in range(len(self.down)):
            downsampled = self.down[index](fused[index])
            fused[index + 1] = self.fuse[index](torch.cat([downsampled, fused[index + 1]], 1))
        return [link(fused[index], levels[index]) for index, link in enumerate(self.links)]


def _build_fusion(in_channels: int, width: int, depth: int) -> nn.Sequential:
    """Build the paper's "Conv2D" after a concatenation, as YOLOv4's alternating 1x1 and 3x3."""
    layers = build_conv_bn_leaky(in_channels, width, kernel_size=1)
    for _ in range(depth):
        layers += build_conv_bn_leaky(width, 2 * width)
        layers += build_conv_bn_leaky(2 * width, width, kernel_size=1)
    return layers
