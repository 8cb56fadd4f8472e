"""The Muon optimizer (Jordan et al. 2024) for convolution kernels.

`torch.optim.Muon` accepts only matrices, and always computes in bfloat16. On a CPU without native
bfloat16, one of its steps takes longer than the network's whole backward pass.
"""

from typing import override

import torch
from torch import Tensor

from fedmask.models.devices import create_autocast
from fedmask.training.optim.base import LearningRate, Optimizer

_MOMENTUM = 0.9
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_ITERATIONS = 5
# Updates with Adam's RMS let both optimizers use one learning rate (Liu et al. 2025, section 2.2).
_ADAM_UPDATE_RMS = 0.2


class Muon(Optimizer):
    """Nesterov momentum with orthogonalized updates and decoupled weight decay."""

    @override
    def _get_group_key(self, parameter: Tensor) -> object:
        # Kernels of one shape step as a batch: on a GPU, launch overhead dominates small products.
        return parameter.shape

    @override
    def _update_group(
        self,
        indices: list[int],
        parameters: list[Tensor],
        gradients: list[Tensor],
        learning_rate: LearningRate,
    ) -> None:
        velocities = self._get_state_tensors(indices, "velocity")
        torch._foreach_lerp_(velocities, gradients, 1 - _MOMENTUM)
        directions = torch._foreach_lerp(gradients, velocities, _MOMENTUM)
        # The order of the columns does not matter, so they are stacked as they are in memory.
        order = (0, 1, 2, 3) if parameters[0].is_contiguous() else (0, 2, 3, 1)
        stacked = torch.stack([direction.permute(order) for direction in directions])
        matrices = orthogonalize_matrices(stacked.flatten(2)).float()
        matrices *= learning_rate * (_ADAM_UPDATE_RMS * max(matrices.shape[1:]) ** 0.5)
        kernels = [parameter.permute(order) for parameter in parameters]
        torch._foreach_mul_(kernels, 1 - learning_rate * self.weight_decay)
        torch._foreach_sub_(kernels, matrices.view_as(stacked).unbind())


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Move the singular values of (n, rows, columns) matrices near 1 (Newton-Schulz iteration)."""
    x: Tensor = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    with create_autocast(matrices.device):
        if not torch.is_autocast_enabled(matrices.device.type):
            return _iterate_on_gram_matrices(x)
        linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
        for _ in range(_NEWTON_SCHULZ_ITERATIONS):
            gram = x @ x.mT
            polynomial = gram.baddbmm(gram, gram, beta=cubic, alpha=quintic)
            x = x.baddbmm(polynomial, x, beta=linear)
    return x


def _iterate_on_gram_matrices(x: Tensor) -> Tensor:
    """Run the same iteration on (rows, rows) matrices, and apply their product to `x` once.

    For a 3x3 kernel, this takes 40% of the arithmetic. It would diverge in bfloat16.
    """
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    gram = x @ x.mT
    product = None
    for iteration in range(1, _NEWTON_SCHULZ_ITERATIONS + 1):
        factor = gram.baddbmm(gram, gram, beta=cubic, alpha=quintic)
        factor.diagonal(dim1=1, dim2=2).add_(linear)
        product = factor if product is None else factor @ product
        if iteration < _NEWTON_SCHULZ_ITERATIONS:
            gram = factor @ gram @ factor.mT
    assert product is not None
    return product @ x
