import pytest

from fedmask.common.errors import FedmaskError
from fedmask.config.loader import load_config
from fedmask_client.config import SiteConfig
from fedmask_simulation.audit.config import load_audit_settings


def test_site_has_the_deployed_defaults():
    assert load_audit_settings([]).site == load_config(SiteConfig, "client")


def test_privacy_mode_applies_to_both_parties():
    settings = load_audit_settings(["privacy.mode=full_model", "max_releases=2", "seed=3"])
    assert settings.server.privacy.mode == settings.site.privacy.mode == "full_model"
    assert (settings.site.max_releases, settings.server.seed) == (2, 3)


@pytest.mark.parametrize("override", ["epsilon=3", "privacy.epsilom=3"])
def test_misnamed_budget_names_the_key(override):
    with pytest.raises(FedmaskError, match=r"did you mean 'privacy\.epsilon'"):
        load_audit_settings([override])


def test_settings_without_an_effect_are_named(caplog):
    load_audit_settings(["rounds=3", "lr=0.1", "seed=1"])
    assert "does not use lr, rounds" in caplog.text
