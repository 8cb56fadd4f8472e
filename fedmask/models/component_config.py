"""Configs of a detection model's backbone, neck, head, loss and suppression.

`conf/model/` combines them. The field names are stored in model files.
"""

from collections.abc import Sequence
from math import gcd
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field, PositiveFloat

from fedmask.common.schema import schema

STRIDES = (8, 16, 32)
"""The strides in pixels of the feature pyramid's levels, P3 to P5."""

ANCHORS_PER_LEVEL = 3

Width = Annotated[int, Field(ge=4, le=1024, multiple_of=4)]
"""A number of channels."""

Depth = Annotated[int, Field(ge=0, le=16)]
BlockCount = Annotated[int, Field(ge=1, le=36)]
LossWeight = Annotated[float, Field(ge=0)]

TimmName = Annotated[str, Field(pattern=r"^[a-z0-9_]+(\.[a-z0-9_]+)?$")]
"""A timm model name. Prefixes such as "hf-hub:" would let a model file start a download."""

_ANCHOR_COUNT = ANCHORS_PER_LEVEL * len(STRIDES)
_DILATED_KERNEL_SIZE = 3
_ONE_PER_LEVEL = Field(min_length=len(STRIDES), max_length=len(STRIDES))
_SizePair = tuple[PositiveFloat, PositiveFloat]


def compute_max_tap_distance(dilations: Sequence[int]) -> int:
    """Return the largest distance between the taps of all layers after the first.

    This is M2 in equations 1 and 3 of the RHF paper.
    """
    distance = dilations[-1]
    for dilation in reversed(dilations[1:-1]):
        distance = max(distance - 2 * dilation, 2 * dilation - distance, dilation)
    return distance


def _reject_gridding(dilations: tuple[int, ...]) -> tuple[int, ...]:
    """Require a receptive field without holes (RHF paper, equation 2 and the text after it)."""
    if compute_max_tap_distance(dilations) > _DILATED_KERNEL_SIZE or gcd(*dilations) > 1:
        raise ValueError("these dilation rates would skip pixels; try [1, 2, 3]")
    return dilations


@schema
class PlainBackboneConfig:
    """A stem and three stages of residual blocks.

    Attributes:
        widths: Channels at strides 4, 8, 16 and 32.
        depths: Residual blocks in each stage.
        inner: Channels inside each stage's blocks, if fewer than the stage's width.
    """

    kind: Literal["plain"]
    widths: tuple[Width, Width, Width, Width]
    depths: tuple[Depth, Depth, Depth]
    inner: tuple[Width, Width, Width] | None = None

    @property
    def inner_widths(self) -> tuple[int, ...]:
        """The channels inside each stage's blocks, with the default resolved."""
        return self.inner or self.widths[1:]


@schema
class TimmBackboneConfig:
    """The last three feature levels of the timm model `name`."""

    kind: Literal["timm"]
    name: TimmName


@schema
class DarknetBackboneConfig:
    """CSPDarknet.

    Attributes:
        widths: Channels at strides 1 to 32.
        depths: Blocks in each stage.
    """

    kind: Literal["darknet"]
    widths: tuple[Width, Width, Width, Width, Width, Width]
    depths: tuple[BlockCount, BlockCount, BlockCount, BlockCount, BlockCount]


@schema
class ResnetBackboneConfig:
    """A ResNet or Res2Net, whose stages are numbered 2 to 5 for their strides of 4 to 32.

    Attributes:
        widths: Channels inside each stage's bottlenecks.
        depths: Blocks in each stage.
        dilations: Dilation rates, which the blocks of each stage cycle through.
        deformable: The stages whose 3x3 convolutions are deformable.
        non_local: The stages that end in a non-local block.
    """

    kind: Literal["resnet"]
    name: Literal["resnet50", "resnet50d", "res2net101d"]
    widths: tuple[Width, Width, Width, Width]
    depths: tuple[BlockCount, BlockCount, BlockCount, BlockCount]
    dilations: Annotated[
        tuple[Annotated[int, Field(ge=1, le=32)], ...],
        Field(min_length=1),
        AfterValidator(_reject_gridding),
    ]
    deformable: tuple[Literal[2, 3, 4, 5], ...]
    non_local: tuple[Literal[3, 4, 5], ...]


BackboneConfig = Annotated[
    PlainBackboneConfig | TimmBackboneConfig | DarknetBackboneConfig | ResnetBackboneConfig,
    Field(discriminator="kind"),
]


@schema
class ErfcNeckConfig:
    """DRFL's feature pyramid, with an ERFC module on each level.

    Attributes:
        smooth: Whether a 3x3 convolution follows each top-down sum.
        dilated: Whether ERFC uses its dilated convolution, or the two plain ones that it replaces.
    """

    kind: Literal["erfc"] = "erfc"
    width: Width
    smooth: bool
    dilated: bool


@schema
class FpnNeckConfig:
    """A plain feature pyramid with `width` channels on each level."""

    kind: Literal["fpn"]
    width: Width


@schema
class PanNeckConfig:
    """A path aggregation network: AM-NFPN or En-PAN.

    Attributes:
        widths: Channels on each level.
        depth: The number of 3x3 convolutions in each fusion block.
    """

    kind: Literal["am_nfpn", "en_pan"]
    widths: tuple[Width, Width, Width]
    depth: Annotated[int, Field(ge=1, le=8)]


NeckConfig = Annotated[ErfcNeckConfig | FpnNeckConfig | PanNeckConfig, Field(discriminator="kind")]


@schema
class DrflHeadConfig:
    """DRFL's head for scores, boxes and landmarks.

    Attributes:
        priors: The sides in pixels of each level's square priors.
        variances: The scales of the center offsets and of the log sizes, relative to the prior.
    """

    kind: ClassVar[Literal["drfl"]] = "drfl"  # Model files do not store it.
    priors: Annotated[tuple[tuple[int, ...], ...], _ONE_PER_LEVEL]
    variances: tuple[float, float]


@schema
class YoloHeadConfig:
    """YOLO's head.

    Attributes:
        anchors: Widths and heights in pixels, smallest first. If None, training fits them.
        iou_aware: Whether the head also predicts each box's IoU, as a factor of its score.
    """

    kind: Literal["yolo"]
    anchors: (
        Annotated[tuple[_SizePair, ...], Field(min_length=_ANCHOR_COUNT, max_length=_ANCHOR_COUNT)]
        | None
    )
    iou_aware: bool


@schema
class RcnnHeadConfig:
    """Faster R-CNN's region proposal network and box head.

    Attributes:
        sizes: Two anchor sizes in pixels for each level.
        ratios: The anchors' aspect ratios.
        width: Units in each of the two fully connected layers.
        proposals: Region proposals kept per image.
        samples: Proposals sampled per image in training.
    """

    kind: Literal["rcnn"]
    sizes: Annotated[tuple[_SizePair, ...], _ONE_PER_LEVEL]
    ratios: Annotated[tuple[PositiveFloat, ...], Field(min_length=1, max_length=9)]
    width: Width
    proposals: Annotated[int, Field(ge=1, le=10_000)]
    samples: Annotated[int, Field(ge=4, le=2048)]


@schema
class BoxLossConfig:
    """The box regression loss.

    Attributes:
        box: Its weight in the total loss.
        overlap: The IoU variant.
        norm_penalty: The lambda of NCIoU.
    """

    box: LossWeight
    overlap: Literal["iou", "squared_iou", "giou", "diou", "ciou"] = "diou"
    norm_penalty: LossWeight = 0


@schema
class DrflLossConfig(BoxLossConfig):
    """The locator's losses.

    Attributes:
        kind: The label assignment: dynamic (SimOTA), or RetinaFace's by anchor IoU.
        landmarks: The weight of the landmark loss.
        confidence: The score loss under dynamic assignment.
    """

    kind: Literal["dynamic", "retinaface"]
    landmarks: LossWeight
    confidence: Literal["focal", "mixed"] = "focal"


@schema
class YoloLossConfig(BoxLossConfig):
    """The losses of YOLO's head.

    Attributes:
        coordinates: The weight of YOLOv3's coordinate loss.
        confidence: The objectness loss.
        background: The weight of the objectness loss on background anchors.
    """

    coordinates: LossWeight
    confidence: Literal["bce", "mixed"]
    background: LossWeight


@schema
class SuppressionConfig:
    """Non-maximum suppression. Greedy NMS drops a box whose IoU with a kept one exceeds `iou`."""

    kind: Literal["greedy", "matrix"] = "greedy"
    iou: Annotated[float, Field(gt=0, le=1)]
