"""The search for SRNet20's kernel sizes (DRFL paper, section 3.3)."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fedmask.models.config import KERNEL_SIZES, SrnetConfig
from fedmask.models.srnet import MixedKernelConv, Srnet
from fedmask.training.losses.base import Losses
from fedmask.training.tasks.classification import ClassificationTask


def build_search_network(config: SrnetConfig, *, seed: int) -> Srnet:
    """Build an SRNet with a branch for each kernel size. This seeds torch's global generator."""
    torch.manual_seed(seed)
    return Srnet(config, MixedKernelConv)


class SearchTask:
    """Adds a penalty on computation to the task of a `build_search_network` network.

    `latency_weight` is the loss added for doubling the computation of an all-3x3 network.
    """

    def __init__(self, task: ClassificationTask, latency_weight: float) -> None:
        self.network = task.network
        self._task = task
        self._mixed_layers = [
            layer for layer in self.network.modules() if isinstance(layer, MixedKernelConv)
        ]
        # Each stage doubles the width and halves the side, so cost depends only on kernel area.
        kernel_areas = torch.tensor(KERNEL_SIZES, device=task.device) ** 2
        self._branch_penalties = latency_weight * (kernel_areas / kernel_areas[0] - 1)

    def __len__(self) -> int:
        return len(self._task)

    def iterate_losses(self, batch_size: int, rng: np.random.Generator) -> Iterator[Losses]:
        """Yield the classification losses with the term `latency`."""
        for losses in self._task.iterate_losses(batch_size, rng):
            penalty = (self.compute_branch_weights() @ self._branch_penalties).mean()
            yield losses | {"latency": penalty}

    def compute_branch_weights(self) -> Tensor:
        """Return the (convolutions, kernel sizes) weights. Each row sums to 1."""
        return torch.stack([layer.compute_branch_weights() for layer in self._mixed_layers])

    def select_kernel_sizes(self) -> list[int]:
        """Return the kernel size with the highest weight in each convolution."""
        return [KERNEL_SIZES[index] for index in self.compute_branch_weights().argmax(1).tolist()]
