"""The settings of `fedmask audit`. `conf/audit.yaml` describes each one."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

from pydantic import Field, PositiveInt

from fedmask.common.errors import ConfigError
from fedmask.common.logging import logger
from fedmask.common.schema import schema
from fedmask.config.loader import load_config
from fedmask.config.overrides import format_overrides, parse_overrides
from fedmask.models.config import InputSize, SrnetConfig
from fedmask_client.config import SiteConfig
from fedmask_server.config import RoundConfig

MIN_CANDIDATE_COUNT = 32

SITE_KEYS = ("privacy", "max_releases", "device")
_MODE_KEY = "privacy.mode"
# The audit's server trains until the site declines, and publishes nothing.
_UNUSED_SERVER_KEYS = (
    "rounds",
    "rounds_per_labels",
    "decay",
    "strategy",
    "target",
    "margin",
    "min_scored",
)


@schema
class CanaryConfig:
    """The settings of `audit epsilon`."""

    count: Annotated[int, Field(ge=64, le=10**6)]
    size: InputSize


@schema
class MembershipConfig:
    """The settings of `audit membership`."""

    candidate_count: Annotated[int, Field(alias="candidates", ge=MIN_CANDIDATE_COUNT, le=2048)]
    run_count: Annotated[PositiveInt, Field(alias="runs")]
    reference_pair_count: Annotated[PositiveInt, Field(alias="references")]


@schema
class InversionConfig:
    """The settings of `audit inversion`."""

    face_counts: Annotated[
        list[Annotated[int, Field(ge=1, le=128)]], Field(alias="faces", min_length=1)
    ]
    min_face_count: Annotated[int, Field(alias="min_faces", ge=1, le=128)]
    gallery_size: Annotated[int, Field(alias="gallery", ge=2, le=10_000)]
    size: InputSize
    iteration_count: Annotated[PositiveInt, Field(alias="iterations")]


@schema
class AuditConfig(RoundConfig):
    """The settings of the server and of the attacks."""

    model: SrnetConfig
    canaries: CanaryConfig
    membership: MembershipConfig
    inversion: InversionConfig


class AuditSettings(NamedTuple):
    """The settings of both parties, and the overrides that they result from."""

    server: AuditConfig
    site: SiteConfig
    overrides: Sequence[str]


def load_audit_settings(overrides: Sequence[str]) -> AuditSettings:
    """Apply the site's keys to `conf/client.yaml`, and the others to `conf/audit.yaml`."""
    values = parse_overrides(overrides)
    if "epsilon" in values:
        raise ConfigError("unknown setting 'epsilon'", "did you mean 'privacy.epsilon'?")
    site_values = {key: values[key] for key in values if key.partition(".")[0] in SITE_KEYS}
    site = load_config(SiteConfig, "client", format_overrides(site_values))
    server_values = {key: values[key] for key in values if key not in site_values}
    server_overrides = format_overrides(server_values | {_MODE_KEY: site.privacy.mode})
    server = load_config(AuditConfig, "audit", server_overrides)
    ignored_keys = {*server.list_ignored_keys(server_values)}
    ignored_keys |= {key for key in server_values if key.partition(".")[0] in _UNUSED_SERVER_KEYS}
    if ignored_keys:
        keys = ", ".join(sorted(ignored_keys))
        logger.warning("an audit with %s=%s does not use %s", _MODE_KEY, site.privacy.mode, keys)
    return AuditSettings(server, site, overrides)
