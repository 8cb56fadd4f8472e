import pytest

from fedmask.common.schema import to_dict
from fedmask.config.loader import load_config
from fedmask_client.config import SiteConfig
from fedmask_server.config import ServerConfig
from fedmask_simulation.demo.config import (
    build_server_overrides,
    build_site_overrides,
    load_demo_config,
)


def load_site_config(*overrides):
    return load_config(SiteConfig, "client", build_site_overrides(load_demo_config(overrides)))


def test_server_overrides_reproduce_the_demo_settings():
    overrides = ["clients=4", "strategy=fedadam", "strategy.eta=0.5", "start=my models/a.b"]
    demo_config = load_demo_config([*overrides, "privacy.mode=full_model", "rounds=7"])
    actual = to_dict(load_config(ServerConfig, "server", build_server_overrides(demo_config)))
    expected = to_dict(demo_config) | {"min_sites": 4, "privacy": {"mode": "full_model"}}
    assert actual | {"clients": 4, "device": "cpu"} == expected


def test_server_keeps_every_version_for_the_accuracy_curve():
    overrides = build_server_overrides(load_demo_config(["rounds=30"]))
    assert load_config(ServerConfig, "server", overrides).keep_versions is None


def test_sites_have_the_default_privacy_settings():
    assert load_site_config().privacy == load_config(SiteConfig, "client").privacy


@pytest.mark.parametrize("mode", ["dp_adapter", "full_model"])
def test_sites_can_take_part_in_every_round(mode):
    config = load_site_config(f"privacy.mode={mode}", "rounds=12", "steps=3")
    assert config.privacy.mode == mode
    assert config.privacy.steps == 36 if mode == "dp_adapter" else config.max_releases == 12


def test_epsilon_is_passed_to_the_sites():
    assert load_site_config("privacy.epsilon=1.5").privacy.budget == 1.5


def test_setting_of_the_other_mode_gives_a_warning(caplog):
    config = load_demo_config(["epochs=3"])
    assert "privacy.mode=dp_adapter does not use epochs" in caplog.text
    assert "epochs=3" not in build_server_overrides(config)
