import numpy as np
import pytest
import torch

from fedmask.training.acceleration import accelerate_network, copy_to_device

CPU = torch.device("cpu")


@pytest.mark.parametrize(("kernel", "stride", "side"), [(3, 2, 1), (5, 1, 1), (7, 1, 2), (7, 1, 4)])
def test_gradient_on_a_map_smaller_than_the_kernel(kernel, stride, side):
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(128, 128, kernel, stride, kernel // 2, bias=False)
    features = torch.randn(32, 128, side, side)
    (expected,) = torch.autograd.grad(layer(features).square().sum(), layer.weight)
    forward = accelerate_network(layer, CPU)
    for _ in range(4):  # oneDNN's error depends on the previous content of the memory.
        (actual,) = torch.autograd.grad(forward(features).square().sum(), layer.weight)
        assert (actual - expected).norm() < 0.05 * expected.norm()


def test_gradient_of_a_narrow_strided_convolution():
    layer = torch.nn.Conv2d(4, 8, 1, 2, bias=False)
    accelerate_network(layer, CPU)(torch.ones(16, 4, 24, 24)).sum().backward()
    assert layer.weight.grad.unique().tolist() == [16 * 12 * 12]


def test_copy_to_device_converts_only_float64():
    assert copy_to_device(np.ones(2), CPU).dtype == torch.float32
    assert copy_to_device(np.ones(2, np.int64), CPU).dtype == torch.int64
