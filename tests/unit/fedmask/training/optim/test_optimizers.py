from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from torch import nn

from fedmask.training.optim.optimizers import OptimizerSet
from tests.helpers.torch import DEVICES


def fill_gradients(network, value):
    for parameter in network.parameters():
        parameter.grad = torch.full_like(parameter, value)


def test_muon_takes_only_inner_kernels(classifier_config):
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3), nn.Conv2d(4, 4, 1))
    optimizers = OptimizerSet(network, replace(classifier_config, optimizer="muon"))
    fill_gradients(network, 1)
    optimizers.step({"muon": 0.1})
    stepped = [name for name, parameter in network.named_parameters() if parameter.grad is None]
    assert stepped == ["1.weight"]
    assert list(optimizers.get_state()) == ["muon/0/velocity"]


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_weight_decay_skips_biases(classifier_config, optimizer):
    layer = nn.Linear(1, 1)
    nn.init.ones_(layer.weight)
    nn.init.ones_(layer.bias)
    optimizers = OptimizerSet(
        layer, replace(classifier_config, optimizer=optimizer, weight_decay=0.5)
    )
    fill_gradients(layer, 0)
    optimizers.step({optimizer: 0.1})
    assert layer.weight.item() == pytest.approx(0.95)
    assert layer.bias.item() == 1


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_steps_and_stored_state_match_torch(classifier_config, optimizer, device):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 2, 3))
    network.to(device, memory_format=torch.channels_last)
    reference = deepcopy(network)
    groups = [
        {"params": [layer.weight for layer in reference], "weight_decay": 0.5},
        {"params": [layer.bias for layer in reference], "weight_decay": 0},
    ]
    expected = torch.optim.SGD(groups, 0.1, 0.9)
    if optimizer == "adam":
        expected = torch.optim.AdamW(groups, 0.1)
    recipe = replace(classifier_config, optimizer=optimizer, weight_decay=0.5)
    actual = OptimizerSet(network, recipe)
    for learning_rate in (0.1, torch.tensor(0.1, device=device), 0.1):
        for parameter, twin in zip(network.parameters(), reference.parameters(), strict=True):
            parameter.grad = torch.randn_like(parameter)
            twin.grad = parameter.grad.clone()
        actual.step({optimizer: learning_rate})
        expected.step()
    torch.testing.assert_close(network.state_dict(), reference.state_dict())
    expected_state = {
        f"{optimizer}/{index}/{key}": tensor.cpu().numpy()
        for index, tensors in expected.state_dict()["state"].items()
        for key, tensor in tensors.items()
    }
    torch.testing.assert_close(actual.get_state(), expected_state)

    actual.load_state({})
    assert not any(array.any() for array in actual.get_state().values())
