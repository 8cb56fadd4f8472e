import pytest

from fedmask.common.errors import ConfigError
from fedmask.config.loader import expand_sweep, load_config


def load_tree(*overrides):
    return load_config(dict, "train", overrides)


def test_model_selects_its_own_recipe_or_the_default():
    assert load_tree("model=drfl")["optimizer"] == "muon"
    assert load_tree("model=resnet18")["epochs"] == load_tree()["epochs"]


def test_paths_bypass_the_override_grammar():
    assert load_tree("start=my [old] run/a,b")["start"] == "my [old] run/a,b"


@pytest.mark.parametrize(
    ("override", "remedy"),
    [
        ("epoch=3", "did you mean 'epochs'?"),
        ("lr=0,3", "write decimals with a point"),
        ("model=dfrl", "choose from am_nfpn"),
    ],
)
def test_invalid_override_has_a_remedy(override, remedy):
    with pytest.raises(ConfigError) as raised:
        load_tree(override)
    assert raised.value.remedy.startswith(remedy)


@pytest.mark.parametrize(
    ("text", "values"), [("1,2", ["1", "2"]), ("range(2)", ["0", "1"]), ("[1,2]", ["[1,2]"])]
)
def test_sweep_expansion(text, values):
    assert expand_sweep("seed", text) == values


@pytest.mark.parametrize(
    ("text", "cause"),
    [("9" * 5000, "5000 digits"), ("9" * 20, "20 digits"), ("[" * 5000, "20 nested")],
    ids=["huge", "large", "list"],
)
def test_oversized_value_is_rejected(text, cause):
    with pytest.raises(ConfigError, match=f"epochs: .* {cause}"):
        load_config(dict, "train", [f"epochs={text}"])
    with pytest.raises(ConfigError, match=cause):
        expand_sweep("epochs", text)
