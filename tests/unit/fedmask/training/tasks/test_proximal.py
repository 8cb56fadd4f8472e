import numpy as np
import pytest
import torch

from fedmask.training.tasks.proximal import ProximalTask


class ConstantTask:
    def __init__(self):
        self.network = torch.nn.Linear(2, 1)

    def iterate_losses(self, batch_size, rng):
        yield {"constant": torch.tensor(1.0)}


def test_proximal_term_is_half_mu_times_the_squared_distance():
    task = ProximalTask(ConstantTask(), mu=0.5)
    for parameter in task.network.parameters():  # three values in total
        parameter.data += 2
    (losses,) = task.iterate_losses(2, np.random.default_rng(0))
    assert losses["constant"] == 1
    assert losses["proximal"].item() == pytest.approx(0.5 / 2 * 3 * 2**2)
