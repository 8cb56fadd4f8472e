"""Reconstructing faces from their gradient by cosine matching (Geiping et al. 2020).

The prior is a Gaussian over the principal components of other faces, instead of total variation.
An adapter's gradient has fewer values than one face has.
"""

from collections.abc import Callable, Sequence
from typing import Any, override

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function
from torch.overrides import TorchFunctionMode

from fedmask.common.arrays import FloatArray, IntArray
from fedmask_simulation.audit.gradients import GradientModel

_MAX_COMPONENT_COUNT = 192
_MAX_PIXEL_VALUE = 255
_LEARNING_RATE = 0.2
_PRIOR_WEIGHT = 0.01
_INITIAL_STD = 0.1  # Equal faces, and symmetric ones, would stay so.
_RELATIVE_SMOOTHING = 0.2  # the width of the ReLU's smoothed step, in standard deviations


class FacePrior:
    """The mean and the principal components of (n, 3, size, size) faces and their mirror images."""

    def __init__(self, bgr: Tensor) -> None:
        self._shape = bgr.shape[1:]
        samples = torch.cat([bgr, bgr.flip(3)]).flatten(1)
        self._mean = samples.mean(0)
        centered = samples - self._mean
        _, eigenvectors = torch.linalg.eigh(centered @ centered.T)
        self._components = (
            eigenvectors[:, -_MAX_COMPONENT_COUNT:].T @ centered / len(samples) ** 0.5
        )

    @property
    def component_count(self) -> int:
        """The number of coefficients that describe a face."""
        return len(self._components)

    def render_faces(self, coefficients: Tensor) -> Tensor:
        """Convert (n, `component_count`) standard normal coefficients to faces."""
        pixels: Tensor = self._mean + coefficients @ self._components
        return pixels.view(-1, *self._shape).clamp(0, _MAX_PIXEL_VALUE)


def reconstruct_faces(
    gradient_model: GradientModel,
    prior: FacePrior,
    released_gradient: FloatArray,
    labels: IntArray,
    *,
    iteration_count: int,
    rng: np.random.Generator,
) -> Tensor:
    """Return one face for each of `labels`, such that their gradient resembles the release."""
    release = torch.tensor(released_gradient)
    initial = rng.normal(0, _INITIAL_STD, (len(labels), prior.component_count))
    coefficients = torch.tensor(initial, dtype=torch.float32, requires_grad=True)
    optimizer = torch.optim.Adam([coefficients], _LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, iteration_count)
    for _ in range(iteration_count):
        bgr = prior.render_faces(coefficients)
        with _SmoothReluMode():
            similarity = gradient_model.compute_similarity(bgr, torch.tensor(labels), release)
        loss = _PRIOR_WEIGHT * coefficients.square().mean() - similarity
        (coefficients.grad,) = torch.autograd.grad(loss, coefficients)
        optimizer.step()
        schedule.step()
    return prior.render_faces(coefficients.detach())


class _SmoothRelu(Function):
    """A ReLU with the exact value and gradient, and a sigmoid's slope as its second derivative.

    The true one is 0, which hides from the optimizer that pixels determine which units are active.
    """

    @staticmethod
    @override
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x.clamp(min=0)

    @staticmethod
    @override
    def backward(ctx: Any, *output_gradients: Tensor) -> Tensor:
        x: Tensor = ctx.saved_tensors[0]
        slope = (x > 0).to(x.dtype)
        if torch.is_grad_enabled():
            smooth_slope = torch.sigmoid(x / (_RELATIVE_SMOOTHING * x.detach().std()))
            slope = slope + (smooth_slope - smooth_slope.detach())
        return output_gradients[0] * slope


class _SmoothReluMode(TorchFunctionMode):
    """Replaces every ReLU in its block by `_SmoothRelu`."""

    @override
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is torch.nn.functional.relu:
            return _SmoothRelu.apply(args[0])
        return func(*args, **(kwargs or {}))
