"""The settings of a federation. `conf/rounds.yaml` and `conf/server.yaml` describe each one."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from fedmask.common.errors import ConfigError
from fedmask.common.logging import logger
from fedmask.common.schedule import ScheduleText, TimezoneName
from fedmask.common.schema import Port, UnitInterval, schema
from fedmask.federation.messages import ExampleLimit, QuantizationBits
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.models.config import FederatedModelConfig, InputSize, SrnetConfig
from fedmask.training.config import FederatedHyperparameters, Seed
from fedmask.training.initialization import START_FROM_SCRATCH

ADAPTER_NEEDS_TRAINED_MODEL = (
    "privacy.mode=dp_adapter only adapts a trained model",
    "pass start=FILE, or set privacy.mode=full_model here and at every site",
)
"""The cause and the remedy, if a server in `dp_adapter` mode has random weights."""

_KEYS_BY_MODE = {
    PrivacyMode.DP_ADAPTER: {"steps"},
    PrivacyMode.FULL_MODEL: {
        *("epochs", "batch_size", "lr", "decay", "weight_decay", "optimizer", "keep_adam"),
        *("cap", "bits", "rounds_per_labels", "augment", "strategy"),
    },
}
_MAX_INVITE_HOURS = 24 * 365
_DEFAULT_MIN_EVALUATED_COUNT = 20


def _validate_strategy(strategy: dict[str, Any]) -> dict[str, Any]:
    """Check the keys that fedmask interprets. The rest are arguments of the strategy's class."""
    if "target" not in strategy or not isinstance(strategy.get("single_deltas"), bool):
        raise ValueError("set `target` to its class, and `single_deltas` to true or false")
    if not 0 <= float(strategy.get("server_momentum", 0)) < 1:
        raise ValueError("server_momentum must be at least 0 and less than 1")
    return strategy


@schema
class FederationPrivacyConfig:
    """What the server asks its clients to release. Each client enforces its own settings."""

    mode: PrivacyMode


@schema
class RoundConfig(FederatedHyperparameters):
    """The settings that deployed and simulated federations have in common."""

    model: Annotated[FederatedModelConfig, Field(discriminator="kind")]
    start: str | None
    start_size: InputSize | None
    seed: Seed
    rounds: NonNegativeInt | None
    target_accuracy: Annotated[UnitInterval | None, Field(alias="target")]
    privacy: FederationPrivacyConfig
    steps: Annotated[int, Field(ge=1, le=1000)]
    gates: bool
    cosine_decay: Annotated[bool, Field(alias="decay")]
    keep_optimizer_state: Annotated[bool, Field(alias="keep_adam")]
    max_examples: Annotated[ExampleLimit, Field(alias="cap")]
    bits: QuantizationBits | None
    max_rounds_per_label_set: Annotated[PositiveInt, Field(alias="rounds_per_labels")]
    strategy: Annotated[dict[str, Any], AfterValidator(_validate_strategy)]
    publication_margin: Annotated[UnitInterval, Field(alias="margin")]
    min_evaluated_count: Annotated[NonNegativeInt | None, Field(alias="min_scored")]

    @property
    def update_headroom(self) -> int:
        """The factor by which an update may exceed what local training can produce."""
        return 1

    @property
    def strategy_keys(self) -> tuple[str, ...]:
        """The keys of the settings that a strategy may change for a round."""
        return ("lr", "weight_decay", "epochs", "batch_size")

    def get_min_evaluated_count(self) -> int:
        """Return `min_scored` or its default. Gated adapter rounds may have no labels at all."""
        if self.min_evaluated_count is not None:
            return self.min_evaluated_count
        if self.gates and self.privacy.mode is PrivacyMode.DP_ADAPTER:
            return 0
        return _DEFAULT_MIN_EVALUATED_COUNT

    def list_ignored_keys(self, keys: Iterable[str]) -> list[str]:
        """Return those of the dotted `keys` that only the other privacy mode uses."""
        ignored = {
            key
            for mode, mode_keys in _KEYS_BY_MODE.items()
            if mode is not self.privacy.mode
            for key in mode_keys
        }
        return [key for key in keys if key.partition(".")[0] in ignored]

    def warn_of_ignored_keys(self, keys: Iterable[str]) -> None:
        """Log those of the dotted `keys` that only the other privacy mode uses."""
        if ignored_keys := self.list_ignored_keys(keys):
            logger.warning(
                "privacy.mode=%s does not use %s; remove these settings, or change privacy.mode",
                self.privacy.mode,
                ", ".join(ignored_keys),
            )


@schema
class ServerConfig(RoundConfig):
    """The settings of `fedmask server`."""

    model: SrnetConfig
    min_sites: Annotated[int, Field(ge=2)]
    stage_timeout: Annotated[PositiveFloat, Field(alias="deadline")]
    grace_seconds: Annotated[PositiveFloat, Field(alias="grace")]
    straggler_interval: NonNegativeFloat
    schedule: ScheduleText | None
    timezone: TimezoneName | None
    listen_host: Annotated[str | None, Field(alias="listen")]
    listen_port: Port | None
    dashboard_port: Annotated[Port | None, Field(alias="page_port")]
    invite_hours: Annotated[PositiveFloat, Field(le=_MAX_INVITE_HOURS)]
    keep_versions: PositiveInt | None
    keep_months: NonNegativeInt
    keep_rounds: PositiveInt | None

    def check_start(self) -> None:
        """Raise `ConfigError` if a federation without any round cannot learn from `start`."""
        if self.privacy.mode is PrivacyMode.DP_ADAPTER and self.start == START_FROM_SCRATCH:
            cause, remedy = ADAPTER_NEEDS_TRAINED_MODEL
            raise ConfigError(f"start={START_FROM_SCRATCH}: {cause}", remedy)
