from copy import deepcopy

import pytest
import torch
from torch import nn

from fedmask.training.acceleration import accelerate_network


@pytest.mark.parametrize("shape", [(5, 6, 2, 2), (1, 6, 2, 2), (5, 6, 2, 3)])
@pytest.mark.parametrize(
    "options", [{}, {"bias": True}, {"stride": 2}, {"groups": 2}, {"padding_mode": "reflect"}]
)
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_output_and_gradients_match_the_convolution(shape, options, memory_format):
    torch.manual_seed(0)
    reference = nn.Conv2d(6, 4, 3, **{"padding": 1, "bias": False} | options)
    layer = deepcopy(reference)
    accelerate_network(layer, torch.device("cpu"))
    x = torch.randn(shape).to(memory_format=memory_format).requires_grad_()

    def compute_results(module):
        y = module(x)
        return y, *torch.autograd.grad(y.square().sum(), [x, module.weight])

    torch.testing.assert_close(compute_results(layer), compute_results(reference))


def test_copy_of_an_accelerated_layer_uses_its_own_weights():
    layer = nn.Conv2d(2, 2, 3, padding=1, bias=False)
    accelerate_network(layer, torch.device("cpu"))
    copy = deepcopy(layer)
    nn.init.zeros_(copy.weight)
    assert not copy(torch.ones(1, 2, 2, 2).to(memory_format=torch.channels_last)).any()
