"""Model architectures as data. `conf/model/` defines them, and model files store them."""

import operator
from typing import Annotated, ClassVar, Literal

from pydantic import Field, JsonValue, PositiveInt

from fedmask.common.schema import OMIT_IF_NONE, parse_as, schema
from fedmask.models.component_config import (
    STRIDES,
    BackboneConfig,
    DrflHeadConfig,
    DrflLossConfig,
    ErfcNeckConfig,
    NeckConfig,
    PanNeckConfig,
    RcnnHeadConfig,
    SuppressionConfig,
    TimmName,
    YoloHeadConfig,
    YoloLossConfig,
)
from fedmask.models.family import ModelFamily

KERNEL_SIZES = (3, 5, 7)
"""The candidates of the DRFL paper's kernel size search."""

SEARCHED_CONV_COUNT = 16
_SRNET_STAGE_COUNT = 4

MIN_INPUT_SIZE = 16

KernelSize = Literal[1, 3, 5, 7]
Dilation = Literal[1, 2, 3]
_ONE_PER_SEARCHED_CONV = Field(min_length=SEARCHED_CONV_COUNT, max_length=SEARCHED_CONV_COUNT)

InputSize = Annotated[int, Field(ge=MIN_INPUT_SIZE, le=256)]
"""The side in pixels of a classifier's input."""

DetectionInputSize = Annotated[int, Field(ge=64, le=2048, multiple_of=32)]
"""The side in pixels of a detection model's input."""


@schema
class DrflConfig:
    """DRFL, the face locator. `size` is the side of its square training input."""

    family: ClassVar[Literal[ModelFamily.LOCATOR]] = ModelFamily.LOCATOR
    kind: Literal["drfl"]
    size: DetectionInputSize
    backbone: BackboneConfig
    neck: ErfcNeckConfig
    head: DrflHeadConfig
    loss: DrflLossConfig
    suppression: SuppressionConfig

    def __post_init__(self) -> None:
        if self.loss.kind == "dynamic" and any(len(sizes) != 1 for sizes in self.head.priors):
            raise ValueError("the dynamic loss needs one size per level in head.priors")

    @property
    def inference_size(self) -> int:
        """The input size that inference is based on, which is the training size."""
        return self.size

    @property
    def input_alignment(self) -> int:
        """The number that the input's height and width must be multiples of."""
        return STRIDES[0] if self.backbone.kind == "plain" else STRIDES[-1]


@schema
class DetectorConfig:
    """One network that locates and classifies faces.

    Attributes:
        size: The side of its square training input.
        side: The default long side of its input at inference.
        loss: None for the `rcnn` head, which computes its own losses.
    """

    family: ClassVar[Literal[ModelFamily.DETECTOR]] = ModelFamily.DETECTOR
    kind: Literal["detector"]
    size: DetectionInputSize
    side: DetectionInputSize
    backbone: BackboneConfig
    neck: NeckConfig
    head: Annotated[YoloHeadConfig | RcnnHeadConfig, Field(discriminator="kind")]
    loss: YoloLossConfig | None
    suppression: SuppressionConfig

    def __post_init__(self) -> None:
        is_rcnn = self.head.kind == "rcnn"
        if is_rcnn != (self.loss is None):
            raise ValueError("the yolo head needs a loss, and the rcnn head takes none")
        if is_rcnn and isinstance(self.neck, PanNeckConfig) and len(set(self.neck.widths)) > 1:
            raise ValueError("the rcnn head needs equal neck.widths")

    @property
    def inference_size(self) -> int:
        """The input size that inference is based on, which is `side`."""
        return self.side

    @property
    def input_alignment(self) -> int:
        """The number that the input's height and width must be multiples of."""
        return STRIDES[-1]


@schema
class SrnetConfig:
    """SRNet, the mask classifier.

    Attributes:
        width: Channels in the first stage. Each later stage has twice as many.
        kernels: The kernel size of each searched convolution.
        bottleneck: Whether it has ResNet50's layout instead of ResNet18's.
        dilations: The dilation of each searched convolution. None is 1 for all.
        widths: Fewer channels for each stage than `width` gives, which remains the bound that a
            site checks.
    """

    family: ClassVar[Literal[ModelFamily.CLASSIFIER]] = ModelFamily.CLASSIFIER
    kind: Literal["srnet"]
    size: InputSize
    width: Annotated[int, Field(ge=4, le=64)]
    kernels: Annotated[tuple[KernelSize, ...], _ONE_PER_SEARCHED_CONV]
    bottleneck: bool = False
    # These are omitted from the JSON form if unused, so that older sites can read the model.
    dilations: Annotated[
        Annotated[tuple[Dilation, ...], _ONE_PER_SEARCHED_CONV] | None, OMIT_IF_NONE
    ] = None
    widths: Annotated[
        tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] | None, OMIT_IF_NONE
    ] = None

    def __post_init__(self) -> None:
        if any(map(operator.gt, self.stage_widths, self._max_widths)):
            raise ValueError(
                f"widths={list(self.stage_widths)} exceeds {list(self._max_widths)}, "
                f"the limit for width={self.width}; raise width, or set widths=null"
            )

    @property
    def stage_widths(self) -> tuple[int, ...]:
        """The channels in each of the four stages."""
        return self.widths or self._max_widths

    @property
    def conv_dilations(self) -> tuple[int, ...]:
        """The dilation of each searched convolution."""
        return self.dilations or (1,) * SEARCHED_CONV_COUNT

    @property
    def _max_widths(self) -> tuple[int, ...]:
        return tuple(self.width * 2**stage for stage in range(_SRNET_STAGE_COUNT))


@schema
class PluginClassifierConfig:
    """A user's classifier, which is loadable only from `--config-dir`.

    Attributes:
        target: The `nn.Module` subclass, as `module.Class`.
        options: Keyword arguments for its constructor.
    """

    family: ClassVar[Literal[ModelFamily.CLASSIFIER]] = ModelFamily.CLASSIFIER
    kind: Literal["module"]
    size: InputSize
    target: Annotated[str, Field(pattern=r"^\w+\.\w+$")]
    options: dict[str, JsonValue]


@schema
class TimmClassifierConfig:
    """The timm model `name`, with one output for each label."""

    family: ClassVar[Literal[ModelFamily.CLASSIFIER]] = ModelFamily.CLASSIFIER
    kind: Literal["timm"]
    size: InputSize
    name: TimmName


DetectionModelConfig = DrflConfig | DetectorConfig
ClassifierConfig = SrnetConfig | PluginClassifierConfig | TimmClassifierConfig
FederatedModelConfig = SrnetConfig | PluginClassifierConfig | DetectionModelConfig
"""The models that a simulation can train. Deployed sites accept only `SrnetConfig`."""

ModelConfig = Annotated[DetectionModelConfig | ClassifierConfig, Field(discriminator="kind")]


def resize_model_config[T: DetectionModelConfig | ClassifierConfig](
    config: T, start_size: int | None
) -> T:
    """Return `config` with `start_size` as its input size, or with its own if that is None.

    Raises:
        SchemaError: `start_size` is not a valid size for this model.
    """
    fields = vars(config) | {"size": start_size or config.size}
    return parse_as(type(config), fields, "start_size")
