"""The settings of a site. `conf/client.yaml` explains them."""

from typing import Annotated

from pydantic import (
    AfterValidator,
    Field,
    HttpUrl,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from fedmask.common.errors import ConfigError
from fedmask.common.schema import Port, UnitInterval, schema
from fedmask.federation.fleet import MAX_GROUP_SIZE, MIN_GROUP_SIZE
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask_client.integration_config import BrokerUrl, NotifyUrls, Topic

DEFAULT_EPSILON = 8.0
MAX_STEPS_PER_GENERATION = 1000

_MINUTES_PER_WEEK = 10_080


def _normalize_http_url(text: str) -> str:
    return str(HttpUrl(text))


Fingerprint = Annotated[str, Field(pattern=r"^[0-9a-f]{4}(-[0-9a-f]{4}){7}$")]


@schema
class PrivacyConfig:
    """What the site releases. A None is derived from the other settings."""

    mode: PrivacyMode
    epsilon: PositiveFloat | None
    delta: Annotated[float, Field(gt=0, lt=1)]
    steps: Annotated[int, Field(ge=1, le=MAX_STEPS_PER_GENERATION)]
    noise_multiplier: Annotated[Annotated[float, Field(ge=0.1)] | None, Field(alias="noise")]
    max_grad_norm: Annotated[float, Field(gt=0, alias="clip")]
    batch_size: Annotated[int, Field(ge=2, le=1024)] | None
    weight: Annotated[float, Field(gt=0, le=1)]
    score_noise_multiplier: Annotated[
        Annotated[float, Field(ge=0.1)] | None, Field(alias="score_noise")
    ]

    def __post_init__(self) -> None:
        if self.mode is PrivacyMode.FULL_MODEL and self.epsilon is not None:
            raise ConfigError(
                f"privacy.epsilon={self.epsilon:g} cannot be enforced with privacy.mode=full_model",
                "remove one of the two settings",
            )

    @property
    def budget(self) -> float:
        """The epsilon that no track or image exceeds in `dp_adapter` mode."""
        return self.epsilon or DEFAULT_EPSILON


@schema
class FleetConfig:
    """Sharing daily mask rates, in sums over exactly the sites in `group`. Empty turns it off."""

    group: Annotated[list[Fingerprint], Field(max_length=MAX_GROUP_SIZE)]
    # With less noise, the counts are nearly integers, and a sum of their ratios could be decoded.
    epsilon: Annotated[float, Field(ge=0.01, le=DEFAULT_EPSILON)]


@schema
class RetentionConfig:
    """Limits on the age and the total size of the cameras' crops."""

    days: PositiveFloat
    labeled_days: Annotated[float, Field(gt=0, alias="labelled_days")]
    megabytes: PositiveFloat


@schema
class AlertConfig:
    """When a low mask rate or a camera's outage triggers an alert."""

    below: UnitInterval
    minutes: Annotated[int, Field(ge=1, le=_MINUTES_PER_WEEK)]
    min_people: PositiveInt
    every_minutes: Annotated[float, Field(ge=1)]
    down_minutes: PositiveFloat | None


@schema
class SiteConfig:
    """The settings of `fedmask client run`. A server cannot change any of them."""

    collect: bool
    retention: Annotated[RetentionConfig, Field(alias="keep")]
    webhook: Annotated[str, AfterValidator(_normalize_http_url)] | None
    notify: NotifyUrls
    mqtt: BrokerUrl | None
    mqtt_ca_file: str | None
    mqtt_discovery: Topic | None
    alert: AlertConfig
    dashboard_port: Annotated[Port | None, Field(alias="page_port")]
    tune_after: NonNegativeFloat | None
    self_training: bool
    min_cohort: Annotated[int, Field(ge=2)]
    min_labels: PositiveInt
    max_epochs: NonNegativeInt
    max_releases: PositiveInt
    max_width: PositiveInt
    max_size: PositiveInt
    peers: list[Fingerprint]
    privacy: PrivacyConfig
    fleet: FleetConfig
    device: str
    threads: PositiveInt | None

    def __post_init__(self) -> None:
        group = self.fleet.group
        min_size = max(self.min_cohort, MIN_GROUP_SIZE)
        if group and not min_size <= len(set(group)) == len(group):
            raise ConfigError(
                f"fleet.group has {len(set(group))} distinct fingerprints in {len(group)} entries",
                f"list at least {min_size} sites, including this one, once each",
            )
