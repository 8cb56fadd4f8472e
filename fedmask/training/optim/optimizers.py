"""The optimizers of one network, and their state."""

from collections.abc import Mapping
from typing import override

import torch
from torch import Tensor, nn

from fedmask.common.arrays import StateDict
from fedmask.models.kernels import is_inner_kernel
from fedmask.models.serialization import select_prefixed
from fedmask.training.config import OptimizerName, Recipe
from fedmask.training.optim.base import STEP_COUNT_KEY, LearningRate, Optimizer, is_decayed
from fedmask.training.optim.muon import Muon

ADAM_EPSILON = 1e-8
_SGD_MOMENTUM = 0.9


class AdamW(Optimizer):
    """`torch.optim.AdamW` with its default coefficients, and its fused kernel."""

    @override
    def _update_group(
        self,
        indices: list[int],
        parameters: list[Tensor],
        gradients: list[Tensor],
        learning_rate: LearningRate,
    ) -> None:
        step_counts = self._get_state_tensors(indices, STEP_COUNT_KEY)
        torch._foreach_add_(step_counts, 1)
        torch._fused_adamw_(
            parameters,
            gradients,
            self._get_state_tensors(indices, "exp_avg"),
            self._get_state_tensors(indices, "exp_avg_sq"),
            [],
            step_counts,
            lr=learning_rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=self.weight_decay if is_decayed(parameters[0]) else 0,
            eps=ADAM_EPSILON,
            amsgrad=False,
            maximize=False,
        )


class Sgd(Optimizer):
    """`torch.optim.SGD` with momentum, and with weight decay as an L2 penalty."""

    @override
    def _update_group(
        self,
        indices: list[int],
        parameters: list[Tensor],
        gradients: list[Tensor],
        learning_rate: LearningRate,
    ) -> None:
        velocities = self._get_state_tensors(indices, "momentum_buffer")
        torch._foreach_mul_(velocities, _SGD_MOMENTUM)
        torch._foreach_add_(velocities, gradients)
        if is_decayed(parameters[0]):
            torch._foreach_add_(velocities, parameters, alpha=self.weight_decay)
        torch._foreach_sub_(parameters, torch._foreach_mul(velocities, learning_rate))


class OptimizerSet:
    """The optimizers that a recipe needs: Adam, SGD or both in turn, and optionally Muon."""

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        muon_kernels = []
        other_parameters = []
        for parameter in network.parameters():
            if recipe.optimizer == "muon" and is_inner_kernel(parameter.shape):
                muon_kernels.append(parameter)
            else:
                other_parameters.append(parameter)
        # Checkpoints identify a parameter by its index in this order.
        other_parameters.sort(key=is_decayed, reverse=True)

        self._optimizers: dict[OptimizerName, Optimizer] = {}
        if recipe.optimizer != "sgd":
            self._optimizers["adam"] = AdamW(other_parameters, recipe.weight_decay)
        if muon_kernels:
            self._optimizers["muon"] = Muon(muon_kernels, recipe.weight_decay)
        if recipe.optimizer == "sgd" or recipe.schedule == "paper":
            self._optimizers["sgd"] = Sgd(other_parameters, recipe.weight_decay)

    def step(self, learning_rates: Mapping[OptimizerName, LearningRate]) -> None:
        """Step those optimizers that `learning_rates` names, and clear their gradients."""
        for name, learning_rate in learning_rates.items():
            if optimizer := self._optimizers.get(name):
                optimizer.step(learning_rate)

    def get_state(self) -> StateDict:
        """Return a copy of all optimizer state, with keys such as `adam/0/exp_avg`."""
        return {
            f"{name}/{key}": array
            for name, optimizer in self._optimizers.items()
            for key, array in optimizer.get_state().items()
        }

    def load_state(self, state: StateDict) -> None:
        """Restore the result of `get_state` in place. Keys with other prefixes are ignored."""
        for name, optimizer in self._optimizers.items():
            optimizer.load_state(select_prefixed(state, name))
