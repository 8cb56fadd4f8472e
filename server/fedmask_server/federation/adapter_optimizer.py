"""The server's optimizer in `dp_adapter` mode. It only post-processes noised sums.

The constants were chosen on degraded training images; see docs/architecture.md.
"""

import math

import numpy as np

from fedmask.common.arrays import FloatArray, StateDict
from fedmask.federation.adapter import GradientSum, flatten_adapter, replace_adapter

_MAX_LEARNING_RATE = 3.0  # A higher one costs accuracy in other conditions, and gains little.
_HALF_RATE_NOISE_STD = 0.0085  # the noise in the mean gradient that halves the learning rate
_MAX_SIGNAL_STEP_NORM = 0.2  # the L2 norm of a step, apart from its noise
_ANCHOR_DECAY = 0.002  # the coefficient of the proximal term
_MIN_GROUP_COUNT = 10


class AdapterOptimizer:
    """Gradient descent from `weights`, within one round. It keeps no state between rounds.

    The learning rate falls with the variance of the noise, which is public. A proximal term keeps
    the noise of successive generations from accumulating.

    Args:
        weights: The model that the round starts from.
        anchor: The federation's starting model, near which the adapter stays.
    """

    def __init__(self, weights: StateDict, *, anchor: StateDict) -> None:
        self._weights = weights
        self._anchor = flatten_adapter(anchor)
        self._adapter = flatten_adapter(weights)
        self._previous: _MeanGradient | None = None
        self._previous_learning_rate = 0.0

    def get_weights(self) -> StateDict:
        """Return the weights at which the next gradient is needed, or else the round's result."""
        return replace_adapter(self._weights, self._adapter)

    def apply_gradient(self, total: GradientSum) -> None:
        """Take one step. Its length is bounded, whatever `total` is."""
        mean = _MeanGradient(total)
        learning_rate = _MAX_LEARNING_RATE / (1 + (mean.noise_std / _HALF_RATE_NOISE_STD) ** 2)
        if self._previous and (overshoot := self._previous.compute_overshoot(mean.values)):
            learning_rate = min(learning_rate, self._previous_learning_rate / (1 + overshoot))
        if learning_rate * mean.signal_norm > _MAX_SIGNAL_STEP_NORM:
            learning_rate = _MAX_SIGNAL_STEP_NORM / mean.signal_norm
        proximal_gradient = _ANCHOR_DECAY * (self._adapter - self._anchor)
        self._adapter = self._adapter - learning_rate * (mean.values + proximal_gradient)
        self._previous = mean
        self._previous_learning_rate = learning_rate


class _MeanGradient:
    """A sum's (d,) mean per group, the noise in each of its `values`, and its norm without it."""

    def __init__(self, total: GradientSum) -> None:
        # A count that noise has lowered would give a step that is too long.
        group_count = max(total.group_count, total.count_noise_std, _MIN_GROUP_COUNT)
        self.values = total.gradient / group_count
        noise_variance = total.noise_variance / group_count**2
        self.noise_std = math.sqrt(noise_variance)
        dimension = len(self.values)
        squared_norm = float(self.values @ self.values) - dimension * noise_variance
        standard_error = math.sqrt(2 * dimension) * noise_variance
        self.signal_norm = math.sqrt(max(squared_norm, standard_error))

    def compute_overshoot(self, next_values: FloatArray) -> float:
        """Return how far the next gradient points backward along this one, relative to this one.

        Dividing the learning rate by 1 plus this gives the secant step to the minimum between them.
        """
        reversal = -float(np.dot(self.values, next_values))
        return reversal / self.signal_norm**2 if reversal > 0 and self.signal_norm else 0
