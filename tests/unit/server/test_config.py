import pytest

from fedmask.common.schema import SchemaError, parse_as, to_dict
from fedmask_server.config import ServerConfig
from tests.helpers.server import load_server_config

SETTINGS = to_dict(load_server_config())


def test_serialized_keys_are_the_documented_settings():
    expected = (
        "model start start_size seed rounds target epochs batch_size lr decay weight_decay augment "
        "optimizer keep_adam cap bits rounds_per_labels strategy margin min_scored min_sites "
        "deadline listen listen_port page_port invite_hours privacy steps gates grace "
        "straggler_interval schedule timezone keep_versions keep_months keep_rounds"
    )
    assert SETTINGS.keys() == set(expected.split())


@pytest.mark.parametrize(
    "change",
    [
        {"min_sites": 1},
        {"lr": 2},
        {"grace": 0},
        {"schedule": "nightly"},
        {"timezone": "Berlin"},
        {"target": 1.5},
        {"strategy": {"single_deltas": False}},
        {"strategy": SETTINGS["strategy"] | {"server_momentum": 1}},
    ],
)
def test_invalid_setting_is_named_by_its_key(change):
    with pytest.raises(SchemaError, match=f"settings: {next(iter(change))}:"):
        parse_as(ServerConfig, SETTINGS | change, "settings")


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [([], 0), (["min_scored=7"], 7), (["gates=false"], 20), (["privacy.mode=full_model"], 20)],
)
def test_only_gated_adapter_rounds_need_no_evaluation_by_default(overrides, expected):
    assert load_server_config(*overrides).get_min_evaluated_count() == expected
