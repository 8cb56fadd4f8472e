"""Training settings. This module does not import torch. `conf/` holds the default values."""

import operator
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from fedmask.common.schema import UnitInterval, schema
from fedmask.models.component_config import Width
from fedmask.models.config import ModelConfig

OptimizerName = Literal["adam", "muon", "sgd"]
ScheduleName = Literal["cosine", "paper", "steps", "constant"]
LogitOffset = Annotated[float, Field(ge=-10, le=10)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]


@schema
class AugmentationConfig:
    """The `augment.*` settings. They are stored and signed, so their keys and order are fixed.

    Their meaning depends on the model family: see `fedmask.training.augmentation.parameters`.
    `degrade` is omitted from the JSON form if it is 0, so signatures without it remain valid.
    """

    zoom: tuple[PositiveFloat, PositiveFloat]
    shift: UnitInterval
    rotation: Annotated[float, Field(ge=0, le=180)]
    mosaic: UnitInterval
    camera: UnitInterval
    mixup: UnitInterval = 0
    distort: UnitInterval = 0
    degrade: Annotated[UnitInterval, Field(exclude_if=lambda value: value == 0)] = 0


@schema
class Hyperparameters:
    """The settings that standalone and federated training have in common.

    Attributes:
        epochs: Passes over the data; in a federation, per round.
        batch_size: Examples per optimizer step.
        learning_rate: The peak learning rate.
        weight_decay: Applies to matrices and kernels, not to biases or normalization layers.
        augment: The data augmentation.
        optimizer: With `muon`, Adam still updates all but the inner convolution kernels.
    """

    epochs: NonNegativeInt
    batch_size: Annotated[int, Field(ge=2, le=4096)]
    learning_rate: Annotated[float, Field(alias="lr", gt=0)]
    weight_decay: NonNegativeFloat
    augment: AugmentationConfig
    optimizer: OptimizerName = "adam"


@schema
class FederatedHyperparameters(Hyperparameters):
    """`Hyperparameters` within the bounds that a client accepts from a server."""

    batch_size: Annotated[int, Field(ge=2, le=1024)]
    learning_rate: Annotated[float, Field(alias="lr", gt=0, le=1)]
    weight_decay: UnitInterval
    optimizer: Literal["adam", "muon"] = "adam"


@schema
class Recipe(Hyperparameters):
    """All settings of the training loop.

    Attributes:
        schedule: How the learning rate changes during the run.
        decay_milestones: For `schedule=steps`, the fractions of the run at which the rate decays.
        decay_factor: For `schedule=steps`, the rate's multiplier at each milestone.
        minutes: A time budget. If set, it paces the schedule, and `epochs` is ignored.
        averaging_fraction: The final weights are a moving average over about this last fraction
            of the steps. 0 disables averaging.
        compile: Whether to use `torch.compile`.
    """

    schedule: ScheduleName
    decay_milestones: Annotated[tuple[UnitInterval, ...], Field(alias="drops")] = ()
    decay_factor: Annotated[UnitInterval, Field(alias="drop")] = 0.1
    minutes: PositiveFloat | None = None
    averaging_fraction: Annotated[UnitInterval, Field(alias="average")] = 0
    compile: bool = False

    @classmethod
    def from_hyperparameters(cls, source: Hyperparameters, schedule: ScheduleName) -> "Recipe":
        """Create a recipe from `source` and `schedule`, with all other settings at default."""
        return cls(
            epochs=source.epochs,
            batch_size=source.batch_size,
            learning_rate=source.learning_rate,
            weight_decay=source.weight_decay,
            augment=source.augment,
            optimizer=source.optimizer,
            schedule=schedule,
        )


@schema
class TrainingJobConfig(Recipe):
    """The settings of `fedmask train`. `conf/train.yaml` describes each one."""

    model: ModelConfig
    seed: Seed
    device: str
    start: Path | None
    start_size: int | None
    prune: tuple[Width, Width, Width] | None
    teacher: Path | None
    pretrained: bool
    synthetic_mask_fraction: Annotated[UnitInterval, Field(alias="draw_masks")]
    holdout_fraction: Annotated[float, Field(alias="holdout", ge=0, le=0.5)]
    # These are omitted from the JSON form if unused, so that checkpoints without them resume.
    two_class_directories: Annotated[
        tuple[str, ...], Field(alias="two_class", exclude_if=operator.not_)
    ] = ()
    hard_negative_count: Annotated[
        NonNegativeInt, Field(alias="hard_negatives", exclude_if=operator.not_)
    ] = 0
    inherit: Annotated[bool, Field(exclude_if=operator.not_)] = False
    non_face_count: Annotated[
        NonNegativeInt, Field(alias="non_faces", exclude_if=operator.not_)
    ] = 0
    extra_incorrect_count: Annotated[
        int, Field(alias="extra_incorrect", ge=0, le=100, exclude_if=operator.not_)
    ] = 0
    label_error_rate: Annotated[
        float, Field(alias="label_errors", ge=0, le=0.5, exclude_if=operator.not_)
    ] = 0
    logit_offsets: Annotated[
        tuple[LogitOffset, LogitOffset, LogitOffset] | None, Field(exclude_if=operator.not_)
    ] = None

    @property
    def needs_supervision(self) -> bool:
        """Whether a classifier needs more than cross entropy, on each crop once per epoch."""
        return bool(
            self.two_class_directories
            or self.non_face_count
            or self.extra_incorrect_count
            or self.label_error_rate
        )
