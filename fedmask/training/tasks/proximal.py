"""FedProx's proximal term (Li et al. 2020, equation 2)."""

from collections.abc import Iterator

import numpy as np
import torch

from fedmask.training.losses.base import Losses
from fedmask.training.tasks.base import Task


class ProximalTask:
    """Adds `mu / 2` times the squared distance from the initial parameters to `task`'s loss."""

    def __init__(self, task: Task, mu: float) -> None:
        self.network = task.network
        self._task = task
        self._mu = mu
        self._parameters = list(task.network.parameters())
        self._initial_values = [parameter.detach().clone() for parameter in self._parameters]

    def __len__(self) -> int:
        return len(self._task)

    def iterate_losses(self, batch_size: int, rng: np.random.Generator) -> Iterator[Losses]:
        """Yield the wrapped task's losses with the term `proximal`."""
        for losses in self._task.iterate_losses(batch_size, rng):
            squared_distances = [
                (current - initial).square().sum()
                for current, initial in zip(self._parameters, self._initial_values, strict=True)
            ]
            yield losses | {"proximal": self._mu / 2 * torch.stack(squared_distances).sum()}
