import numpy as np
import pytest
import torch

from fedmask.common.errors import ModelError
from fedmask.config.plugins import use_plugin_directory
from fedmask.models.config import PluginClassifierConfig, SrnetConfig, TimmClassifierConfig
from fedmask.models.factory import build_network, load_network
from fedmask.models.serialization import ModelFile
from fedmask.models.state import StateMismatchError, get_state
from tests.helpers.assertions import assert_states_equal

CONFIG = SrnetConfig(kind="srnet", size=16, width=4, kernels=(3,) * 16)
PLUGIN_SOURCE = """
from torch import nn

class Linear(nn.Sequential):
    def __init__(self, output_count):
        super().__init__(nn.Flatten(), nn.Linear(3 * 16 * 16, output_count))

class NotAModule:
    pass
"""


@pytest.fixture
def build_plugin(tmp_path):
    def build_from_class(class_name, **options):
        target = f"test_networks.{class_name}"
        config = PluginClassifierConfig(kind="module", size=16, target=target, options=options)
        return build_network(config)

    (tmp_path / "test_networks.py").write_text(PLUGIN_SOURCE)
    with use_plugin_directory(tmp_path):
        yield build_from_class


def test_seed_determines_the_initial_weights():
    state = get_state(build_network(CONFIG, seed=1))
    assert_states_equal(get_state(build_network(CONFIG, seed=1)), state)
    assert (get_state(build_network(CONFIG, seed=2))["0.0.weight"] != state["0.0.weight"]).all()


def test_building_preserves_the_global_random_state():
    random_state = torch.get_rng_state()
    build_network(CONFIG, seed=1)
    assert torch.equal(torch.get_rng_state(), random_state)


def test_channels_last_network_round_trip(tmp_path):
    network = build_network(CONFIG, seed=1).to(memory_format=torch.channels_last)
    state = {name: tensor.numpy() for name, tensor in network.state_dict().items() if tensor.ndim}
    ModelFile(CONFIG, state).save(tmp_path / "model")

    config, loaded = load_network(tmp_path / "model")

    assert config == CONFIG
    assert not loaded.training
    assert_states_equal(get_state(loaded), get_state(network))


@pytest.mark.parametrize(
    "config", [CONFIG, TimmClassifierConfig(kind="timm", size=32, name="unknown")]
)
def test_weights_that_do_not_match_the_architecture_are_rejected(tmp_path, config):
    ModelFile(config, {"weight": np.zeros(1)}).save(tmp_path / "invalid")
    with pytest.raises(StateMismatchError, match="invalid: "):
        load_network(tmp_path / "invalid")


def test_plugin_classifier_is_built_in_training_mode(build_plugin):
    network = build_plugin("Linear", output_count=3)
    assert network.training
    assert network(torch.zeros(5, 3, 16, 16)).shape == (5, 3)


@pytest.mark.parametrize(
    ("class_name", "options", "message"),
    [
        ("NotAModule", {}, "derive it from"),
        ("Linear", {}, "output_count"),
        ("Linear", {"output_count": 2}, r"shape \(2, 2\)"),
    ],
)
def test_invalid_plugin_classifier_is_rejected(build_plugin, class_name, options, message):
    with pytest.raises(ModelError, match=message):
        build_plugin(class_name, **options)
