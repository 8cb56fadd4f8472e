"""The adapter: the scales and shifts of a network's batch normalization, as one flat vector.

In `dp_adapter` mode nothing else is trained. The running statistics stay frozen, which keeps
examples independent of each other and prevents forgetting.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from fedmask.common.arrays import FloatArray, StateDict
from fedmask.federation.fixed_point import decode_fixed_point, encode_fixed_point
from fedmask.federation.vectors import QuantizedVector

MAX_TRAINING_GROUPS = 2048
"""The number of tracks or images in one client's `GradientSum` at most."""

COUNT_SCALE = 0.2
GRADIENT_SCALE = math.sqrt(1 - COUNT_SCALE**2)
"""A group releases its gradient and a count of 1 with these factors, so that its L2 norm is 1."""

_STATISTIC_SUFFIX = ".running_mean"


class GradientSum(NamedTuple):
    """One client's release in a step, or the sum of a cohort's.

    Attributes:
        gradient: (d,) sum of the groups' gradients, each with an L2 norm of at most 1.
        group_count: The number of those groups.
        noise_variance: The variance of the Gaussian noise in each coordinate of `gradient`.
    """

    gradient: FloatArray
    group_count: float
    noise_variance: float = 0

    @classmethod
    def create_zero(cls, state: StateDict) -> Self:
        """Return the sum over no groups for the adapter of `state`."""
        return cls(np.zeros(len(flatten_adapter(state))), 0)

    @classmethod
    def decode(cls, total: QuantizedVector) -> Self:
        """Convert a sum of the results of `encode`."""
        values = decode_fixed_point(total)
        return cls(values[:-2], float(values[-2]), float(values[-1]))

    @property
    def count_noise_std(self) -> float:
        """The standard deviation of the noise in `group_count`."""
        return math.sqrt(self.noise_variance) * GRADIENT_SCALE / COUNT_SCALE

    def add_noise(self, noise: FloatArray, noise_multiplier: float) -> Self:
        """Apply the Gaussian mechanism to an exact sum, given (d + 1,) standard normal values."""
        gradient_std = noise_multiplier / GRADIENT_SCALE
        count_std = noise_multiplier / COUNT_SCALE
        return type(self)(
            self.gradient + gradient_std * noise[:-1],
            self.group_count + count_std * float(noise[-1]),
            gradient_std**2,
        )

    def encode(self) -> QuantizedVector:
        """Convert to a vector for secure aggregation."""
        return encode_fixed_point(np.append(self.gradient, [self.group_count, self.noise_variance]))


def list_adapter_layers(state: StateDict) -> list[str]:
    """Return the sorted module names of the batch normalization layers."""
    return sorted(
        name.removesuffix(_STATISTIC_SUFFIX) for name in state if name.endswith(_STATISTIC_SUFFIX)
    )


def list_adapter_names(state: StateDict) -> list[str]:
    """Return the adapter's state keys in the order of its vector: each layer's scale and shift."""
    return [
        f"{layer}.{kind}" for layer in list_adapter_layers(state) for kind in ("weight", "bias")
    ]


def flatten_adapter(state: StateDict) -> FloatArray:
    """Return the (d,) adapter of `state`."""
    return np.concatenate([state[name] for name in list_adapter_names(state)], dtype=np.float64)


def replace_adapter(state: StateDict, adapter: FloatArray) -> StateDict:
    """Return a copy of `state` that has the (d,) `adapter`, and shares its other arrays."""
    names = list_adapter_names(state)
    boundaries = np.cumsum([len(state[name]) for name in names])[:-1]
    return state | dict(zip(names, np.split(adapter.astype(np.float32), boundaries), strict=True))
