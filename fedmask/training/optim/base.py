"""The base class of the optimizers.

`torch.optim.Optimizer` imports torch's compiler, which takes seconds. It also replaces its state's
tensors when it loads a state, which would invalidate a CUDA graph.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from fedmask.common.arrays import StateDict

type LearningRate = float | Tensor
"""In a CUDA graph, the rate is a scalar on the device, so that it can change between replays."""

STEP_COUNT_KEY = "step"


class Optimizer(ABC):
    """Updates those of `parameters` that have a gradient. All its state starts at 0."""

    def __init__(self, parameters: Sequence[Tensor], weight_decay: float) -> None:
        self.parameters = list(parameters)
        self.weight_decay = weight_decay
        self._state: dict[tuple[int, str], Tensor] = {}

    @torch.no_grad()
    def step(self, learning_rate: LearningRate) -> None:
        """Update the parameters, and clear their gradients."""
        groups: dict[object, list[int]] = {}
        for index, parameter in enumerate(self.parameters):
            if parameter.grad is not None:
                groups.setdefault(self._get_group_key(parameter), []).append(index)
        for indices in groups.values():
            parameters = [self.parameters[index] for index in indices]
            gradients = cast("list[Tensor]", [parameter.grad for parameter in parameters])
            self._update_group(indices, parameters, gradients, learning_rate)
            for parameter in parameters:
                parameter.grad = None

    def get_state(self) -> StateDict:
        """Return a copy of the state, with keys such as `0/exp_avg`."""
        return {
            f"{index}/{key}": tensor.cpu().numpy().copy()
            for (index, key), tensor in self._state.items()
        }

    def load_state(self, state: StateDict) -> None:
        """Restore the result of `get_state` in place. What `state` lacks is reset."""
        if self._state:
            torch._foreach_zero_(list(self._state.values()))
        for path, array in state.items():
            index, key = path.split("/")
            (tensor,) = self._get_state_tensors([int(index)], key)
            tensor.copy_(torch.tensor(array).reshape(tensor.shape))

    def _get_state_tensors(self, indices: Sequence[int], key: str) -> list[Tensor]:
        """Return the state `key` of the parameters at `indices`, in each one's memory layout."""
        for index in indices:
            if (index, key) not in self._state:
                parameter = self.parameters[index]
                self._state[index, key] = (
                    torch.zeros((), device=parameter.device)
                    if key == STEP_COUNT_KEY
                    else torch.zeros_like(parameter)
                )
        return [self._state[index, key] for index in indices]

    def _get_group_key(self, parameter: Tensor) -> object:
        """Return a value that is equal for the parameters that are updated together."""
        return is_decayed(parameter)

    @abstractmethod
    def _update_group(
        self,
        indices: list[int],
        parameters: list[Tensor],
        gradients: list[Tensor],
        learning_rate: LearningRate,
    ) -> None:
        """Update `parameters`, which are those at `indices` and have one group key."""


def is_decayed(parameter: Tensor) -> bool:
    """Return whether weight decay applies: to matrices and kernels, not to biases and scales."""
    return parameter.ndim > 1
