"""The settings of `simulate`. `conf/simulate.yaml` describes each one."""

import operator
from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated, override

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from fedmask.common.schema import OMIT_IF_NONE, UnitInterval, schema
from fedmask.federation.messages import MAX_CLEAR_COHORT_SIZE, AggregationMode, ExampleLimit
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.models.config import SrnetConfig
from fedmask.models.family import ModelFamily
from fedmask_server.config import RoundConfig

_SplitFraction = Annotated[float, Field(ge=0, le=0.5)]
_PluginTarget = Annotated[str, Field(pattern=r"^\w+\.\w+$")]
# 32 bits leave this much room above the range of an ordinary update, at no loss of precision.
_UPDATE_HOOK_HEADROOM = 1024


class PartitionMethod(StrEnum):
    """How the images are divided among the clients."""

    EVEN = auto()
    DIRICHLET = auto()
    SIZE = auto()
    SOURCE = auto()
    CENTRAL = auto()


class EngineKind(StrEnum):
    """Where the ClientApp runs."""

    LOCAL = auto()
    RAY = auto()


@schema
class RayConfig:
    """The address of a running cluster, if any, and the resources of each actor."""

    address: str | None
    cpus: PositiveInt
    gpus: NonNegativeFloat


@schema
class SimulationConfig(RoundConfig):
    """The settings of one run of `fedmask simulate`."""

    rounds: PositiveInt
    max_examples: Annotated[ExampleLimit | None, Field(alias="cap")]  # type: ignore[assignment]
    client_count: Annotated[int, Field(alias="clients", ge=1, le=MAX_CLEAR_COHORT_SIZE)]
    participant_count: Annotated[PositiveInt | None, Field(alias="participants")]
    resample_participants: Annotated[bool, Field(alias="redraw")]
    partition_method: Annotated[PartitionMethod, Field(alias="split")]
    dirichlet_alpha: Annotated[PositiveFloat, Field(alias="alpha")]
    size_skew: Annotated[float, Field(ge=0, le=10)]
    dropout_probability: Annotated[float, Field(alias="dropout", ge=0, lt=1)]
    label_noise: UnitInterval
    epsilon: PositiveFloat | None
    delta: Annotated[float, Field(gt=0, lt=1)]
    max_grad_norm: Annotated[PositiveFloat, Field(alias="clip")]
    aggregation_mode: Annotated[AggregationMode, Field(alias="summation")]
    holdout_fraction: Annotated[_SplitFraction, Field(alias="holdout")]
    dev_fraction: Annotated[_SplitFraction | None, Field(alias="dev")]
    public_fraction: Annotated[_SplitFraction, Field(alias="public")]
    public_epochs: PositiveInt
    search_epochs: NonNegativeInt
    teacher: Path | None
    engine: EngineKind
    ray: RayConfig
    worker_count: Annotated[Annotated[int, Field(ge=1, le=256)] | None, Field(alias="workers")]
    device: str
    compile: bool
    # These are omitted from the JSON form at their defaults, so that earlier runs are recognized.
    loss_hook: Annotated[_PluginTarget | None, OMIT_IF_NONE] = None
    update_hook: Annotated[_PluginTarget | None, OMIT_IF_NONE] = None
    evaluation_interval: Annotated[
        PositiveInt, Field(alias="eval_every", exclude_if=lambda value: value == 1)
    ] = 1
    train_evaluation_size: Annotated[
        NonNegativeInt, Field(alias="eval_train", exclude_if=operator.not_)
    ] = 0

    @property
    def has_hooks(self) -> bool:
        """Whether the clients call a user's functions."""
        return bool(self.loss_hook or self.update_hook)

    @property
    def needs_sequential_training(self) -> bool:
        """Whether clients must train one by one, since they may use torch's global generator."""
        return self.has_hooks or not isinstance(self.model, SrnetConfig)

    @property
    @override
    def update_headroom(self) -> int:
        return _UPDATE_HOOK_HEADROOM if self.update_hook and self.bits is None else 1

    @property
    @override
    def strategy_keys(self) -> tuple[str, ...]:
        """DP-SGD's noise is calibrated for one sample rate and step count in all rounds."""
        return ("lr", "weight_decay") if self.epsilon else super().strategy_keys

    @property
    def trains_adapter(self) -> bool:
        """Whether the clients run a deployed site's `dp_adapter` tasks."""
        return self.privacy.mode is PrivacyMode.DP_ADAPTER

    @property
    def trains_classifier(self) -> bool:
        """Whether the clients train on face crops, as opposed to whole images."""
        return self.model.family is ModelFamily.CLASSIFIER
