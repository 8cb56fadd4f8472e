"""Bounds that every sum of honest contributions meets.

Masks hide the individual contributions, so one client can use the slack that the others leave.
The reference set is the defense against what stays within these bounds.
"""

import math

import numpy as np

from fedmask.common.arrays import StateDict
from fedmask.federation.adapter import MAX_TRAINING_GROUPS, GradientSum
from fedmask.federation.evaluation import CELL_COUNT, MAX_EVALUATION_GROUPS, EvaluationTable
from fedmask.federation.messages import TrainConfig
from fedmask.federation.quantization import get_clipping_ranges

_MAX_Z_SCORE = 6  # Gaussian noise exceeds it with a probability of 1e-9.
_ROUNDING_TOLERANCE = 0.1  # for each client, in groups
# An optimizer that moves every parameter by a full learning rate in every step reaches 2/3.
# Training reaches about 0.3 of the narrower ranges of 8-bit kernels.
_MAX_RMS_FRACTION_OF_CLIPPING_RANGE = 0.75


def is_gradient_sum_plausible(total: GradientSum, client_count: int) -> bool:
    """Return whether the count is in range, and the norm is at most the count's plus noise."""
    if total.noise_variance < 0:
        return False
    count_tolerance = _MAX_Z_SCORE * total.count_noise_std + _ROUNDING_TOLERANCE * client_count
    max_count = client_count * MAX_TRAINING_GROUPS
    if not -count_tolerance <= total.group_count <= max_count + count_tolerance:
        return False
    noise_norm = math.sqrt(total.noise_variance) * (math.sqrt(len(total.gradient)) + _MAX_Z_SCORE)
    return bool(np.linalg.norm(total.gradient) <= total.group_count + count_tolerance + noise_norm)


def is_evaluation_plausible(table: EvaluationTable, client_count: int) -> bool:
    """Return whether, up to noise, no cell is negative and the count is in range."""
    if table.noise_variance < 0:
        return False
    tolerance = _MAX_Z_SCORE * math.sqrt(table.noise_variance) + _ROUNDING_TOLERANCE * client_count
    max_count = client_count * MAX_EVALUATION_GROUPS + math.sqrt(CELL_COUNT) * tolerance
    return min(table[:CELL_COUNT]) >= -tolerance and table.group_count <= max_count


def is_mean_delta_plausible(mean_delta: StateDict, config: TrainConfig) -> bool:
    """Return whether the parameters moved no further than the offered steps can move them."""
    ranges = get_clipping_ranges(mean_delta, config)
    fractions = [mean_delta[name].ravel() / ranges[name] for name in ranges]
    rms = math.sqrt(np.square(np.concatenate(fractions, dtype=np.float64)).mean())
    return rms <= _MAX_RMS_FRACTION_OF_CLIPPING_RANGE


def format_rejection(quantity: str) -> str:
    """Describe an implausible sum of `quantity`, for `RoundRecord.rejection`."""
    return f"the sum of the {quantity} is out of range, so a site is faulty or dishonest"
