"""Training with batch normalization's running statistics frozen, which limits forgetting."""

from collections.abc import Iterator

import numpy as np
from torch import nn

from fedmask.training.losses.base import Losses
from fedmask.training.tasks.base import Task


class FrozenStatisticsTask:
    """Runs `task` with batch normalization in inference mode. Scales and shifts still train."""

    def __init__(self, task: Task) -> None:
        self.network = task.network
        self._task = task

    def __len__(self) -> int:
        return len(self._task)

    def iterate_losses(self, batch_size: int, rng: np.random.Generator) -> Iterator[Losses]:
        """Yield the wrapped task's losses."""
        # The training loop puts the whole network in training mode before each epoch.
        for layer in self.network.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.eval()
        return self._task.iterate_losses(batch_size, rng)
