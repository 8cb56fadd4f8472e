import numpy as np
import pytest

from fedmask.inference.runtime import OnnxNetwork
from fedmask.inference.torch_runtime import TorchNetwork
from fedmask.models.factory import build_network
from fedmask.models.family import ModelFamily
from fedmask.models.serialization import ModelFile
from fedmask.models.state import get_state
from tests.helpers.config import TINY_CLASSIFIER, TINY_LOCATOR, load_training_config

TWO_PRIORS = ["model.loss.kind=retinaface", "model.head.priors=[[8,16],[32,64],[99,200]]"]


@pytest.mark.parametrize(
    ("overrides", "input_shape"),
    [
        pytest.param(TINY_CLASSIFIER, (5, 16, 16, 3), id="classifier"),
        pytest.param(TINY_LOCATOR, (1, 64, 160, 3), id="locator"),
        pytest.param(TINY_LOCATOR, (1, 72, 152, 3), id="odd_cell_counts"),
        pytest.param(TINY_LOCATOR + TWO_PRIORS, (1, 128, 32, 3), id="two_priors"),
    ],
)
def test_onnx_matches_torch_on_shapes_other_than_the_traced(tmp_path, cli, overrides, input_shape):
    config = load_training_config(*overrides).model
    model_path = tmp_path / "model"
    onnx_path = tmp_path / "model.onnx"
    ModelFile(config, get_state(build_network(config))).save(model_path)
    inputs = [np.random.default_rng(0).integers(0, 256, input_shape, np.uint8)]
    if config.family is ModelFamily.LOCATOR:
        inputs.append(np.zeros((), np.float32))

    assert cli("export", model_path, "--out", onnx_path).exit_code == 0

    onnx_outputs = OnnxNetwork(onnx_path, 1)(*inputs)
    torch_outputs = TorchNetwork.load(model_path, "cpu")(*inputs)
    for actual, expected in zip(onnx_outputs, torch_outputs, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)
