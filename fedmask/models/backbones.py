"""Backbones, which map BGR images to features at strides 8, 16 and 32.

Each lists the channels of these three levels in `out_channels`.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import cycle, pairwise
from typing import cast, override

import torch
from torch import Tensor, nn

from fedmask.models.blocks import (
    ImageNetNormalization,
    ResidualBlock,
    build_conv_bn,
    build_conv_bn_relu,
)
from fedmask.models.component_config import (
    BackboneConfig,
    DarknetBackboneConfig,
    PlainBackboneConfig,
    ResnetBackboneConfig,
    TimmBackboneConfig,
)

# timm has pretrained weights for these shapes only.
_DARKNET53_WIDTHS = (32, 64, 128, 256, 512, 1024)
_DARKNET53_DEPTHS = (1, 2, 8, 8, 4)
_RESNET_WIDTHS = (64, 128, 256, 512)
_RESNET_DEPTHS = {"resnet50": (3, 4, 6, 3), "resnet50d": (3, 4, 6, 3), "res2net101d": (3, 4, 23, 3)}

_BOTTLENECK_EXPANSION = 4
_FIRST_STAGE_NUMBER = 2


class PlainBackbone(nn.Module):
    """Residual stages of full 3x3 convolutions, which use a CPU better than depthwise ones."""

    def __init__(self, config: PlainBackboneConfig) -> None:
        super().__init__()
        stem_width = config.widths[0]
        self.out_channels = list(config.widths[1:])
        self.stem = nn.Sequential(
            build_conv_bn_relu(3, stem_width, kernel_size=4, stride=4),
            build_conv_bn_relu(stem_width, stem_width),
        )
        self.stages = nn.ModuleList()
        stage_shapes = zip(pairwise(config.widths), config.inner_widths, config.depths, strict=True)
        for (in_channels, width), inner_width, depth in stage_shapes:
            stage = nn.Sequential(build_conv_bn_relu(in_channels, width, stride=2))
            for _ in range(depth):
                first = build_conv_bn(width, inner_width)
                second = build_conv_bn(inner_width, width)
                stage.append(ResidualBlock(first, second))
            self.stages.append(stage)

    @override
    def forward(self, bgr: Tensor) -> list[Tensor]:
        features = self.stem(bgr)
        levels = []
        for stage in self.stages:
            features = stage(features)
            levels.append(features)
        return levels


class TimmBackbone(nn.Sequential):
    """Input normalization, then timm's model `name`. `options` go to `timm.create_model`."""

    def __init__(self, name: str, *, pretrained: bool, **options: object) -> None:
        import timm  # noqa: PLC0415 - takes seconds to import, and the shipped models do not use it

        body = timm.create_model(
            name,
            pretrained,
            features_only=True,
            out_indices=(-3, -2, -1),
            **options,  # type: ignore[arg-type]
        )
        super().__init__(ImageNetNormalization(), body)
        self.out_channels: list[int] = body.feature_info.channels()  # type: ignore[union-attr,operator]


class DeformableConv(nn.Module):
    """A deformable convolution with the weights of `conv` (FMD-Yolo, equation 6).

    The offsets are initialized to zero, so it initially equals `conv`.
    """

    def __init__(self, conv: nn.Conv2d) -> None:
        from torchvision.ops import DeformConv2d  # noqa: PLC0415 - takes seconds to import

        super().__init__()
        geometry = {
            "kernel_size": conv.kernel_size,
            "stride": conv.stride,
            "padding": conv.padding,
            "dilation": conv.dilation,
        }
        tap_count = conv.weight[0, 0].numel()
        self.offsets = nn.Conv2d(conv.in_channels, 2 * tap_count, **geometry)  # type: ignore[arg-type]
        for parameter in self.offsets.parameters():
            nn.init.zeros_(parameter)
        self.sampling = DeformConv2d(conv.in_channels, conv.out_channels, bias=False, **geometry)
        self.sampling.weight = conv.weight

    @override
    def forward(self, x: Tensor) -> Tensor:
        offsets = self.offsets(x)
        with torch.autocast(x.device.type, enabled=False):  # It has no bfloat16 kernel for CPUs.
            output: Tensor = self.sampling(x.float(), offsets.float())
        return output


def build_backbone(
    config: BackboneConfig, *, pretrained: bool = False
) -> PlainBackbone | TimmBackbone:
    """Build the backbone. `pretrained` has no effect on shapes that timm has no weights for."""
    return _BUILDERS[config.kind](config, pretrained=pretrained)


def _build_plain(config: PlainBackboneConfig, *, pretrained: bool) -> PlainBackbone:
    return PlainBackbone(config)


def _build_timm(config: TimmBackboneConfig, *, pretrained: bool) -> TimmBackbone:
    return TimmBackbone(config.name, pretrained=pretrained)


def _build_darknet(config: DarknetBackboneConfig, *, pretrained: bool) -> TimmBackbone:
    """Build CSPDarknet with the leaky ReLU of timm's weights, where YOLOv4 has Mish."""
    from timm.models.cspnet import model_cfgs  # noqa: PLC0415 - takes seconds to import

    layout = model_cfgs["cspdarknet53"]
    has_weights = config.widths == _DARKNET53_WIDTHS and config.depths == _DARKNET53_DEPTHS
    return TimmBackbone(
        "cspdarknet53",
        pretrained=pretrained and has_weights,
        stem=replace(layout.stem, out_chs=config.widths[0]),
        stages=replace(layout.stages, out_chs=config.widths[1:], depth=config.depths),
    )


def _build_resnet(config: ResnetBackboneConfig, *, pretrained: bool) -> TimmBackbone:
    from timm.layers import NonLocalAttn  # noqa: PLC0415 - takes seconds to import

    has_weights = config.widths == _RESNET_WIDTHS and config.depths == _RESNET_DEPTHS[config.name]
    backbone = TimmBackbone(
        config.name,
        pretrained=pretrained and has_weights,
        layers=config.depths,
        channels=config.widths,
        stem_width=config.widths[0] // 2,
    )
    for index, width in enumerate(config.widths):
        stage_number = _FIRST_STAGE_NUMBER + index
        stage = cast("nn.Sequential", backbone[1].get_submodule(f"layer{index + 1}"))
        for block, dilation in zip(stage, cycle(config.dilations), strict=False):
            _modify_3x3_convs(block, dilation, deformable=stage_number in config.deformable)
        # FMD-Yolo's text allows one after each block. Their cost is quadratic, so a stage gets one.
        if stage_number in config.non_local:
            stage.append(NonLocalAttn(_BOTTLENECK_EXPANSION * width))
    return backbone


def _modify_3x3_convs(block: nn.Module, dilation: int, *, deformable: bool) -> None:
    """Dilate every 3x3 convolution in `block`. The RHF paper does not say which are dilated."""
    for name, layer in list(block.named_modules()):
        if isinstance(layer, nn.Conv2d) and layer.kernel_size == (3, 3):
            layer.dilation = (dilation, dilation)
            layer.padding = (dilation, dilation)
            if deformable:
                block.set_submodule(name, DeformableConv(layer))


# Each builder takes the config of its `kind`, and the keyword `pretrained`.
_BUILDERS: dict[str, Callable[..., PlainBackbone | TimmBackbone]] = {
    "plain": _build_plain,
    "timm": _build_timm,
    "darknet": _build_darknet,
    "resnet": _build_resnet,
}
