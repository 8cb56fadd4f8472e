"""The experiment's settings. `conf/experiment/deployment.yaml` describes each one."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from fedmask.common.errors import ConfigError
from fedmask.common.schema import schema
from fedmask.config.loader import expand_sweep, load_config
from fedmask.config.overrides import format_overrides, parse_overrides
from fedmask.federation.messages import MAX_CLEAR_COHORT_SIZE
from fedmask.training.config import Seed, TrainingJobConfig
from fedmask_client.camera_config import CameraConfig
from fedmask_client.config import SiteConfig
from fedmask_server.config import ServerConfig

EXPERIMENT_NAME = "deployment"

_LIST_KEYS = ("scenario", "clients", "labels", "seed", "arm", "epsilon")
_RESERVED_KEYS = {
    "site.privacy.mode": "select a mode with arm=",
    "server.privacy.mode": "select a mode with arm=",
    "site.device": "set device=",
    "server.start": "set start= or source_start=",
}
_MIN_LABELS = 5  # so that a site has an evaluation face

type _NonEmpty[T] = Annotated[list[T], Field(min_length=1)]


class ScenarioKind(StrEnum):
    """What the starting model has not seen: a camera condition, or a source of images."""

    INFRARED = auto()
    LOW_LIGHT = auto()
    COMPRESSION = auto()
    MOTION_BLUR = auto()
    COLOR_CAST = auto()
    SOURCE = auto()


class Arm(StrEnum):
    """A way to get a model."""

    START = auto()
    ALONE = auto()
    PRIVATE = auto()
    FULL_MODEL = auto()
    CENTRAL = auto()
    NO_LABELS = auto()
    ALONE_NO_LABELS = auto()


@schema
class DeploymentConfig:
    """Which runs to execute, and from which starting models."""

    scenarios: Annotated[_NonEmpty[ScenarioKind] | None, Field(alias="scenario")]
    site_counts: Annotated[
        _NonEmpty[Annotated[int, Field(ge=1, le=MAX_CLEAR_COHORT_SIZE)]], Field(alias="clients")
    ]
    label_counts: Annotated[_NonEmpty[Annotated[int, Field(ge=_MIN_LABELS)]], Field(alias="labels")]
    seeds: Annotated[_NonEmpty[Seed], Field(alias="seed")]
    arms: Annotated[_NonEmpty[Arm], Field(alias="arm")]
    epsilons: Annotated[_NonEmpty[PositiveFloat], Field(alias="epsilon")]
    sample_site_count: Annotated[PositiveInt, Field(alias="sample_sites")]
    start: Path | None
    source: str | None
    source_start: Path | None
    source_recipe: list[str]
    device: str
    report_only: bool


@dataclass(frozen=True, kw_only=True)
class DeploymentPlan:
    """The experiment's settings, and those of the deployed programs that it runs."""

    config: DeploymentConfig
    site: SiteConfig
    server: ServerConfig
    camera: CameraConfig
    source_training: TrainingJobConfig


def is_deployment_experiment(overrides: Sequence[str]) -> bool:
    """Return whether a command's `overrides` select this experiment."""
    return parse_overrides(overrides).get("experiment") == EXPERIMENT_NAME


def plan_deployment(overrides: Sequence[str]) -> DeploymentPlan:
    """Load all settings, given the command's `overrides`."""
    values = parse_overrides(overrides)
    values.pop("experiment", None)
    for key, remedy in _RESERVED_KEYS.items():
        if key in values:
            raise ConfigError(f"experiment={EXPERIMENT_NAME} sets {key} itself", remedy)
    site_overrides = _pop_prefixed(values, "site.")
    server_overrides = _pop_prefixed(values, "server.")
    train_overrides = _pop_prefixed(values, "train.")
    for key in _LIST_KEYS:
        if key in values and not values[key].startswith("["):
            values[key] = f"[{','.join(expand_sweep(key, values[key]))}]"
    config = load_config(
        DeploymentConfig, f"experiment/{EXPERIMENT_NAME}", format_overrides(values)
    )
    device_override = f"device={config.device}"
    plan = DeploymentPlan(
        config=config,
        site=load_config(SiteConfig, "client", [*site_overrides, device_override]),
        server=load_config(ServerConfig, "server", server_overrides),
        camera=load_config(CameraConfig, "camera"),
        source_training=load_config(
            TrainingJobConfig, "train", [*config.source_recipe, *train_overrides, device_override]
        ),
    )
    min_sites = max(plan.server.min_sites, plan.site.min_cohort)
    if min(config.site_counts) < min_sites:
        raise ConfigError(
            f"clients={min(config.site_counts)}: a deployment needs {min_sites} sites", "raise it"
        )
    return plan


def _pop_prefixed(values: dict[str, str], prefix: str) -> list[str]:
    """Remove the keys with `prefix` from `values`, and return them as overrides without it."""
    keys = [key for key in values if key.startswith(prefix)]
    return format_overrides({key.removeprefix(prefix): values.pop(key) for key in keys})
