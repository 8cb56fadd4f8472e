"""Generated `settings.txt` files: valid ones are read exactly, and invalid ones are rejected."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedmask.common.errors import ConfigError
from fedmask.common.schema import SchemaError
from fedmask_client.storage.directory import SiteDirectory
from tests.helpers.mutation import mutate_text


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return SiteDirectory.create(tmp_path_factory.mktemp("site"))


def load_settings(site, text):
    site.settings_file.path.write_text(text)
    return site.load_config()


@settings(max_examples=15)
@given(
    min_cohort=st.integers(2, 1000),
    alert_threshold=st.floats(0, 1),
    separator=st.sampled_from(["=", " = "]),
    line_end=st.sampled_from(["\n", "\r\n", " # comment\n", "\n\n# min_cohort=1\n"]),
)
def test_valid_settings_are_read_exactly(site, min_cohort, alert_threshold, separator, line_end):
    values = {"min_cohort": min_cohort, "alert.below": alert_threshold}
    text = "".join(f"{key}{separator}{value}{line_end}" for key, value in values.items())
    config = load_settings(site, text)
    assert config.min_cohort == min_cohort
    assert config.alert.below == alert_threshold


@settings(max_examples=15)
@given(value=st.floats(max_value=-1e-9) | st.floats(min_value=1.001) | st.sampled_from(["x", "[]"]))
def test_invalid_value_is_rejected_by_key(site, value):
    with pytest.raises(SchemaError, match=r"alert\.below"):
        load_settings(site, f"alert.below={value}\n")


@given(text=mutate_text("min_cohort = 3 # three\npeers=[]\nalert.below=0.5\n"))
def test_mutated_settings_are_valid_or_rejected(site, text):
    try:
        config = load_settings(site, text)
    except (ConfigError, SchemaError) as error:
        cause = error.cause
    else:
        assert config.min_cohort >= 2
        assert 0 <= config.alert.below <= 1
        return
    assert cause.startswith(("settings:", "unknown setting", "cannot apply"))
