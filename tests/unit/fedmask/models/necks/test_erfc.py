import torch

from fedmask.models.component_config import ErfcNeckConfig
from fedmask.models.necks.erfc import Erfc, ErfcPyramid


def measure_receptive_field(module):
    """Return the width in pixels of the input that one output pixel depends on."""
    for parameter in module.eval().parameters():
        torch.nn.init.constant_(parameter, 0.1)
    x = torch.ones(1, 16, 15, 15, requires_grad=True)
    module(x)[0, :, 7, 7].sum().backward()
    return int(x.grad[0, 0].any(0).sum())


def count_parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_dilation_keeps_the_receptive_field_with_fewer_parameters():
    dilated = Erfc(16, dilated=True)
    plain = Erfc(16, dilated=False)
    assert measure_receptive_field(dilated) == measure_receptive_field(plain) == 7
    assert count_parameters(dilated) < count_parameters(plain)


def test_pyramid_accepts_levels_with_odd_sizes():
    neck = ErfcPyramid([4, 4, 4], ErfcNeckConfig(width=8, smooth=True, dilated=True))
    outputs = neck([torch.zeros(1, 4, side, side) for side in (9, 5, 3)])
    assert [output.shape[1:] for output in outputs] == [(8, 9, 9), (8, 5, 5), (8, 3, 3)]
