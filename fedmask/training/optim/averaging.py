"""A moving average of a network's weights."""

import torch
from torch import nn

from fedmask.common.arrays import StateDict
from fedmask.models.state import get_state_tensors

_UPDATE_INTERVAL_STEPS = 4


class WeightAverage:
    """Averages parameters and buffers over about the last `window_fraction` of the steps so far."""

    def __init__(self, network: nn.Module, window_fraction: float) -> None:
        self._window_fraction = window_fraction
        self._tensors = list(get_state_tensors(network).values())
        self._means = [tensor.clone() for tensor in self._tensors]

    def update(self, completed_steps: int) -> None:
        """Move the average toward the current weights, on every fourth step from the first."""
        if completed_steps % _UPDATE_INTERVAL_STEPS == 1:
            window_steps = self._window_fraction * completed_steps
            weight = min(1, _UPDATE_INTERVAL_STEPS / window_steps)
            torch._foreach_lerp_(self._means, self._tensors, weight)

    def copy_to_network(self) -> None:
        """Replace the network's weights with the average."""
        torch._foreach_copy_(self._tensors, self._means)

    def get_state(self) -> StateDict:
        """Return the averaged tensors, keyed by their index."""
        return {str(index): mean.cpu().numpy() for index, mean in enumerate(self._means)}

    def load_state(self, state: StateDict) -> None:
        """Restore the result of `get_state`."""
        for index, mean in enumerate(self._means):
            mean.copy_(torch.tensor(state[str(index)]))
