import pytest
from torch import nn

from fedmask.training.optim.averaging import WeightAverage


def test_average_is_updated_on_every_fourth_step():
    layer = nn.Linear(1, 1, bias=False)
    average = WeightAverage(layer, window_fraction=1)
    for step in range(1, 8):
        nn.init.constant_(layer.weight, step)
        average.update(step)
    average.copy_to_network()
    assert layer.weight.item() == pytest.approx(1 + 4 / 5 * (5 - 1))  # from steps 1 and 5
