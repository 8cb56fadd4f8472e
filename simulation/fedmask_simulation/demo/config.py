"""The settings of `fedmask demo`, and the overrides that pass them to its server and sites."""

import json
import math
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from fedmask.common.errors import ConfigError
from fedmask.common.resources import get_cpu_count
from fedmask.common.schema import schema, to_dict
from fedmask.config.loader import load_config
from fedmask.config.overrides import parse_overrides
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask_client.config import MAX_STEPS_PER_GENERATION, SiteConfig
from fedmask_server.config import FederationPrivacyConfig, ServerConfig

_DEMO_ONLY_KEYS = ("clients", "device")


@schema
class DemoPrivacyConfig(FederationPrivacyConfig):
    """The privacy mode of the server and the sites, and each site's budget."""

    epsilon: PositiveFloat | None


@schema
class DemoConfig(ServerConfig):
    """The server's settings, the number of sites, and their budget and device."""

    rounds: PositiveInt | None
    privacy: DemoPrivacyConfig
    site_count: Annotated[int, Field(alias="clients", ge=3, le=10)]
    device: str

    def get_round_count(self) -> int:
        """Return `rounds`, or else the number of rounds that a site allows by default."""
        if self.rounds:
            return self.rounds
        defaults = load_config(SiteConfig, "client")
        if self.privacy.mode is PrivacyMode.FULL_MODEL:
            return defaults.max_releases
        return math.ceil(defaults.privacy.steps / self.steps)

    def get_step_count(self) -> int:
        """Return the gradient steps of all rounds, which is 0 in `full_model` mode."""
        is_adapter_mode = self.privacy.mode is PrivacyMode.DP_ADAPTER
        return self.get_round_count() * self.steps if is_adapter_mode else 0


def load_demo_config(overrides: Sequence[str]) -> DemoConfig:
    """Load the settings, and warn of those that their privacy mode does not use.

    Raises:
        ConfigError: The demo, its server or its sites would reject a setting.
    """
    config = load_config(DemoConfig, "demo", overrides)
    config.check_start()
    if config.get_step_count() > MAX_STEPS_PER_GENERATION:
        raise ConfigError(
            f"rounds={config.rounds} with steps={config.steps}: a site spreads its budget over "
            f"at most {MAX_STEPS_PER_GENERATION} steps",
            "lower rounds",
        )
    load_config(SiteConfig, "client", build_site_overrides(config))
    config.warn_of_ignored_keys(parse_overrides(overrides))
    return config


def build_server_overrides(config: DemoConfig) -> list[str]:
    """Return the overrides that give a server the settings of `config` that its mode uses."""
    settings = to_dict(config) | {
        "min_sites": config.site_count,
        "rounds": config.get_round_count(),
        "privacy": {"mode": config.privacy.mode},
    }
    for key in [*_DEMO_ONLY_KEYS, *config.list_ignored_keys(settings)]:
        del settings[key]
    overrides = []
    if start := settings.pop("start"):
        overrides.append(f"start={start}")  # A path is passed verbatim, without quotes.
    if "strategy" in settings:
        # A built-in strategy's config option is the name of its class, in lowercase.
        strategy_class_name = config.strategy["target"].rpartition(".")[2]
        overrides.append(f"strategy={strategy_class_name.lower()}")
    for key, value in settings.items():
        if isinstance(value, dict):
            overrides += [f"{key}.{subkey}={json.dumps(item)}" for subkey, item in value.items()]
        else:
            overrides.append(f"{key}={json.dumps(value)}")
    return overrides


def build_site_overrides(config: DemoConfig) -> list[str]:
    """Return the overrides with which a site takes part in every round of `config`."""
    threads_per_site = max(get_cpu_count() // config.site_count, 1)
    return [
        f"privacy.mode={config.privacy.mode}",
        f"privacy.epsilon={json.dumps(config.privacy.epsilon)}",
        f"privacy.steps={max(config.get_step_count(), 1)}",
        f"max_releases={config.get_round_count()}",
        f"max_epochs={config.epochs}",
        "min_labels=1",
        "tune_after=null",  # Only the federation's model is measured.
        # These two limits admit every model that `config` can describe.
        "max_width=64",
        "max_size=256",
        f"device={config.device}",
        f"threads={threads_per_site}",
    ]
