import pytest

from fedmask.common.errors import ConfigError
from fedmask.common.schema import SchemaError
from fedmask.config.loader import load_config
from fedmask_client.config import DEFAULT_EPSILON, SiteConfig


def test_documented_keys_set_renamed_fields():
    overrides = [
        "keep.labelled_days=7",
        "page_port=8000",
        "privacy.noise=2",
        "privacy.clip=3",
        "privacy.score_noise=4",
    ]
    config = load_config(SiteConfig, "client", overrides)
    assert config.retention.labeled_days == 7
    assert config.dashboard_port == 8000
    assert config.privacy.noise_multiplier == 2
    assert config.privacy.max_grad_norm == 3
    assert config.privacy.score_noise_multiplier == 4


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("min_cohort", "1"),
        ("keep.labelled_days", "0"),
        ("privacy.noise", "0.05"),
        ("peers", "[abcd]"),
        ("webhook", "ftp://localhost"),
    ],
)
def test_invalid_value_is_reported_under_its_documented_key(key, value):
    with pytest.raises(SchemaError, match=key):
        load_config(SiteConfig, "client", [f"{key}={value}"])


def test_default_budget():
    assert load_config(SiteConfig, "client").privacy.budget == DEFAULT_EPSILON <= 8


def test_full_model_rejects_epsilon():
    with pytest.raises(ConfigError, match="epsilon=3 cannot be enforced"):
        load_config(SiteConfig, "client", ["privacy.mode=full_model", "privacy.epsilon=3"])


@pytest.mark.parametrize(("digits", "min_cohort"), [("ab", 2), ("aab", 3), ("abca", 3), ("abc", 4)])
def test_fleet_group_needs_enough_distinct_sites(digits, min_cohort):
    group = ",".join("-".join([digit * 4] * 8) for digit in digits)
    with pytest.raises(ConfigError, match=f"list at least {max(min_cohort, 3)} sites"):
        load_config(SiteConfig, "client", [f"fleet.group=[{group}]", f"min_cohort={min_cohort}"])
