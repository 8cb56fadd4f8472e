"""The interface between the training loop and a model."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Protocol, runtime_checkable

import numpy as np
from torch import Tensor, nn

from fedmask.training.losses.base import Losses


class Task(Protocol):
    """A network with its training examples and its loss."""

    @property
    def network(self) -> nn.Module:
        """The network to train."""

    def __len__(self) -> int:
        """Return the number of examples in an epoch."""

    def iterate_losses(self, batch_size: int, rng: np.random.Generator) -> Iterator[Losses]:
        """Run the forward pass of each batch of one epoch, and yield its losses."""


@runtime_checkable
class CapturableTask(Task, Protocol):
    """A task whose steps a GPU may replay as a CUDA graph, with only the batch as its input."""

    def get_graph_key(self) -> Hashable | None:
        """Return the settings on which `compute_losses` depends, or None to forbid a capture."""

    def iterate_batches(
        self, batch_size: int, rng: np.random.Generator
    ) -> Iterator[Sequence[Tensor]]:
        """Yield the tensors of each batch of one epoch."""

    def compute_losses(self, batch: Sequence[Tensor]) -> Losses:
        """Run the forward pass of `batch`, and return its losses."""


def count_batches(epoch_size: int, batch_size: int) -> int:
    """Return the number of batches in an epoch: only full ones, but at least one."""
    return max(epoch_size // batch_size, 1)
