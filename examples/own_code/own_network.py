"""A custom network: fedmask simulate DATA --out run --config-dir . model=small_convnet"""

from itertools import pairwise

from torch import nn

CLASS_COUNT = 3


class SmallConvnet(nn.Sequential):
    """Maps (n, 3, size, size) BGR images, with values from 0 to 255, to (n, 3) logits."""

    def __init__(self, width: int) -> None:
        channels = [3, width, 2 * width, 4 * width]
        layers: list[nn.Module] = []
        for in_channels, out_channels in pairwise(channels):
            layers += [
                nn.Conv2d(in_channels, out_channels, kernel_size=3, stride=2, padding=1),
                nn.BatchNorm2d(out_channels),
                nn.ReLU(),
            ]
        layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels[-1], CLASS_COUNT)]
        super().__init__(*layers)
