"""The settings of `fedmask search`. This module does not import torch."""

import json
from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from fedmask.common.schema import schema, to_dict
from fedmask.models.config import Dilation, KernelSize
from fedmask.training.config import Recipe, TrainingJobConfig

SEARCH_FILENAME = "search.json"

Ratio = Annotated[float, Field(gt=0, le=1)]

# The settings of `fedmask train` outside `Recipe` that `space=full` applies.
_FULL_SPACE_KEYS = (
    "model",
    "seed",
    "device",
    "start",
    "start_size",
    "teacher",
    "pretrained",
    "holdout",
)
_ARCHITECTURE_KEYS = ("size", "width", "widths", "kernels", "dilations")


@schema
class SearchSpaceConfig:
    """The `choices.*` settings."""

    kernels: Annotated[tuple[KernelSize, ...], Field(min_length=1, max_length=4)]
    dilations: Annotated[tuple[Dilation, ...], Field(min_length=1, max_length=3)]
    width_ratios: Annotated[tuple[Ratio, ...], Field(min_length=1, max_length=16)]
    size_ratios: Annotated[tuple[Ratio, ...], Field(min_length=1, max_length=16)]


@schema
class TrialConfig:
    """The `trials.*` settings."""

    seed_count: Annotated[int, Field(alias="seeds", ge=2, le=100)]
    epochs: PositiveInt
    epoch_size: PositiveInt | None
    learning_rate: Annotated[PositiveFloat, Field(alias="lr")]


@schema
class SearchJobConfig(TrainingJobConfig):
    """The settings of `fedmask search`. `conf/search.yaml` describes each one."""

    space: Literal["kernels", "full"]
    latency_weight: NonNegativeFloat
    latency_budget: PositiveFloat
    candidate_count: Annotated[int, Field(alias="candidates", ge=2, le=100_000)]
    choices: SearchSpaceConfig
    trials: TrialConfig

    def __post_init__(self) -> None:
        if self.space == "kernels":
            return
        if not self.holdout_fraction:
            raise ValueError("space=full compares networks on the holdout; set holdout above 0")
        settings = _serialize_as(TrainingJobConfig, self)
        recipe_keys = _serialize_as(Recipe, self).keys() - {"minutes", "compile"}
        for key, value in settings.items():
            if value and key not in {*recipe_keys, *_FULL_SPACE_KEYS}:
                raise ValueError(f"space=full does not support {key}; omit it")


def format_model_overrides(architecture: Mapping[str, object]) -> str:
    """Return the `model.*` arguments for the JSON form of an SRNet's config, or for part of it."""
    return " ".join(
        f"model.{key}={json.dumps(architecture[key], separators=(',', ':'))}"
        for key in _ARCHITECTURE_KEYS
        if key in architecture
    )


def _serialize_as(base: type[Recipe], config: Recipe) -> dict[str, object]:
    """Return the JSON form of those fields of `config` that its `base` class has."""
    return to_dict(base(**{name: getattr(config, name) for name in base.__dataclass_fields__}))
