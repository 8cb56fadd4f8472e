"""The randomness of differential privacy."""

import os
from collections.abc import Callable

import numpy as np
import torch

from fedmask.common.arrays import FloatArray

UniformSampler = Callable[[int], FloatArray]
"""Returns the given number of independent uniform values between 0 and 1."""

_MANTISSA_BITS = 52
_INTEGER_BITS = 64


def sample_system_uniform(count: int) -> FloatArray:
    """Sample from the open interval (0, 1) with the operating system's secure generator.

    Noise from a seeded generator could be reproduced and subtracted.
    """
    integers = np.frombuffer(os.urandom(count * _INTEGER_BITS // 8), np.uint64)
    mantissas = integers >> (_INTEGER_BITS - _MANTISSA_BITS)
    return np.asarray((mantissas + 0.5) / 2**_MANTISSA_BITS)


def sample_normal(count: int, sample_uniform: UniformSampler = sample_system_uniform) -> FloatArray:
    """Sample (count,) standard normal values in float64, by inverting their distribution."""
    return np.asarray(torch.special.ndtri(torch.from_numpy(sample_uniform(count))).numpy())
