"""Noised statistics as 64-bit fixed-point integers, whose sum over any cohort cannot overflow."""

import numpy as np

from fedmask.common.arrays import FloatArray
from fedmask.federation.vectors import QuantizedVector

# The step is far coarser than float64's precision, so rounding to it also removes the low bits
# from which floating-point noise can be told apart from the value (Mironov 2012).
_STEP = 2.0**-10
_MAX_MAGNITUDE = 2.0**32


def encode_fixed_point(values: FloatArray) -> QuantizedVector:
    """Round (n,) finite `values` to a vector of one segment."""
    levels = np.round(values.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE) / _STEP)
    return [levels.astype("<i8").view("<u8")]


def decode_fixed_point(total: QuantizedVector) -> FloatArray:
    """Convert a sum of the results of `encode_fixed_point` to (n,) float64 values."""
    return np.asarray(total[0].view("<i8") * _STEP)
