"""The plain feature pyramid network (Lin et al. 2017)."""

from typing import override

from torch import Tensor, nn
from torchvision.ops import FeaturePyramidNetwork

from fedmask.models.component_config import FpnNeckConfig


class Fpn(nn.Module):
    """torchvision's feature pyramid, on a list of levels."""

    def __init__(self, in_channels: list[int], config: FpnNeckConfig) -> None:
        super().__init__()
        self.out_channels = [config.width] * len(in_channels)
        self.pyramid = FeaturePyramidNetwork(in_channels, config.width)

    @override
    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        return list(self.pyramid(dict(enumerate(levels))).values())
