"""The shapes of an SRNet's convolutions, without torch. The search and the network share them."""

from typing import NamedTuple

from fedmask.models.config import SrnetConfig

# He et al. 2016, table 1
_RESNET18_DEPTHS = (2, 2, 2, 2)
_RESNET50_DEPTHS = (3, 4, 6, 3)
_IMAGE_CHANNELS = 3


class ConvShape(NamedTuple):
    """The arguments of `build_conv_bn`."""

    in_channels: int
    out_channels: int
    kernel_size: int
    stride: int
    dilation: int = 1


class ConvLayer(NamedTuple):
    """A convolution with batch normalization: its module name, shape and input side in pixels."""

    name: str
    shape: ConvShape
    input_side: int


class BasicBlockLayout(NamedTuple):
    """A block of the ResNet18 layout. `shortcut` is None for the identity."""

    first: ConvLayer
    second: ConvLayer
    shortcut: ConvLayer | None


def list_block_stages(config: SrnetConfig) -> list[tuple[int, int]]:
    """Return the stage index and the stride of each block."""
    depths = _RESNET50_DEPTHS if config.bottleneck else _RESNET18_DEPTHS
    return [
        (stage, 2 if stage and not index else 1)
        for stage, depth in enumerate(depths)
        for index in range(depth)
    ]


def get_stem(config: SrnetConfig) -> ConvLayer:
    """Return the first convolution. Face crops are small, so its stride is 2, not ResNet's 4."""
    return ConvLayer("0", ConvShape(_IMAGE_CHANNELS, config.stage_widths[0], 3, 2), config.size)


def list_basic_blocks(config: SrnetConfig) -> list[BasicBlockLayout]:
    """Return the 8 blocks of a `config` without `bottleneck`."""
    blocks = []
    searched = iter(zip(config.kernels, config.conv_dilations, strict=True))
    in_channels = config.stage_widths[0]
    side = _get_output_side(get_stem(config))
    for number, (stage, stride) in enumerate(list_block_stages(config), 1):
        width = config.stage_widths[stage]
        kernel_size, dilation = next(searched)
        first_shape = ConvShape(in_channels, width, kernel_size, stride, dilation)
        first = ConvLayer(f"{number}.body.0", first_shape, side)
        shortcut = None
        if stride > 1:
            shortcut_shape = ConvShape(in_channels, width, 1, stride)
            shortcut = ConvLayer(f"{number}.shortcut", shortcut_shape, side)
        in_channels = width
        side = _get_output_side(first)
        kernel_size, dilation = next(searched)
        second_shape = ConvShape(width, width, kernel_size, 1, dilation)
        second = ConvLayer(f"{number}.body.2", second_shape, side)
        blocks.append(BasicBlockLayout(first, second, shortcut))
    return blocks


def list_conv_layers(config: SrnetConfig) -> list[ConvLayer]:
    """Return the 20 convolutions of a `config` without `bottleneck`."""
    blocks = list_basic_blocks(config)
    return [get_stem(config), *(layer for block in blocks for layer in block if layer)]


def get_linear_name(config: SrnetConfig) -> str:
    """Return the module name of the output layer, which follows the pooling and the flattening."""
    return str(len(list_block_stages(config)) + 3)


def _get_output_side(layer: ConvLayer) -> int:
    return -(-layer.input_side // layer.shape.stride)
