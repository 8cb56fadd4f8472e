"""Choosing the width and the clipping ranges of a round's updates, from public values only.

Each of n clients gets 1/n of the integer range, so that the sum cannot overflow. 8 bits leave few
levels, which must span the deltas that are likely, and not all that are possible.
"""

import math
from typing import NamedTuple

from fedmask.federation.messages import KernelRanges, QuantizationBits
from fedmask.federation.quantization import compute_max_level
from fedmask.federation.weighting import MAX_SITE_EPOCH_SIZE
from fedmask.models.config import SrnetConfig
from fedmask_server.config import RoundConfig, ServerConfig
from fedmask_server.federation.aggregation import AttemptFailedError
from fedmask_server.federation.state import ServerState

# Adam changes a parameter by about one learning rate per step, whatever the tensor's scale.
_MAX_DELTA_PER_STEP = 1.5
# The RMS of an SRNet's kernel deltas in learning rates, fitted from 1 to 64 steps on training data,
# is 0.18 * steps^0.8 with Muon and steps^0.5 with Adam.
_MUON_RMS_PER_STEP = 0.18
_MUON_RMS_EXPONENT = 0.8
_KERNEL_RANGE_PER_RMS = 3.5
# A client with a lower weight also takes fewer steps.
_WEIGHTED_RMS_EXPONENT = 1.5
_FIRST_ROUND_MEAN_WEIGHT = 0.25  # an estimate for simulated clients

_ROUNDING_NOISE_PER_LEVEL = 1 / math.sqrt(6)  # the RMS error of stochastic rounding
_MAX_8_BIT_NOISE = 0.25  # in a client's delta, as a fraction of its RMS
_MAX_16_BIT_NOISE = 0.05  # in the mean delta, as a fraction of the learning rate


class QuantizationPlan(NamedTuple):
    """The fields of `TrainConfig` that have these names."""

    bits: QuantizationBits
    clipping_range: float
    kernel_ranges: KernelRanges | None


def plan_quantization(
    config: RoundConfig, state: ServerState, client_count: int, learning_rate: float
) -> QuantizationPlan:
    """Use `config.bits`, or else the fewest bits that add little rounding noise.

    Raises:
        AttemptFailedError: `config.bits` leaves no quantization level for each client.
    """
    epoch_size = config.max_examples
    max_delta = _MAX_DELTA_PER_STEP * _count_steps(config, epoch_size)
    mean_weight = state.last_round.mean_weight if state.last_round else _FIRST_ROUND_MEAN_WEIGHT
    if isinstance(config, ServerConfig):
        epoch_size = min(epoch_size, MAX_SITE_EPOCH_SIZE)
        mean_weight = 1

    if config.update_headroom > 1:
        return QuantizationPlan(32, config.update_headroom * max_delta * learning_rate, None)
    bits = config.bits
    if bits is None:
        if isinstance(state.model_config, SrnetConfig) and _fits_8_bits(client_count, mean_weight):
            bits = 8
        else:
            bits = 16 if _fits_16_bits(max_delta, client_count, mean_weight) else 32
    if not compute_max_level(bits, client_count):
        raise AttemptFailedError(
            f"bits={bits} holds a sum over at most {compute_max_level(bits, 1)} sites, "
            f"but {client_count} are selected",
            "set bits=null",
        )
    kernel_ranges = _compute_kernel_ranges(config, epoch_size, learning_rate) if bits == 8 else None
    return QuantizationPlan(bits, max_delta * learning_rate, kernel_ranges)


def _count_steps(config: RoundConfig, epoch_size: int) -> int:
    return max(config.epochs, 1) * max(epoch_size // config.batch_size, 1)


def _fits_8_bits(client_count: int, mean_weight: float) -> bool:
    weighted_rms_levels = (
        compute_max_level(8, client_count)
        / _KERNEL_RANGE_PER_RMS
        * math.pow(mean_weight, _WEIGHTED_RMS_EXPONENT)
    )
    return _MAX_8_BIT_NOISE * weighted_rms_levels >= _ROUNDING_NOISE_PER_LEVEL


def _fits_16_bits(max_delta: float, client_count: int, mean_weight: float) -> bool:
    level_size = max_delta / compute_max_level(16, client_count)
    # The clients round independently.
    noise = level_size * _ROUNDING_NOISE_PER_LEVEL / (math.sqrt(client_count) * mean_weight)
    return noise <= _MAX_16_BIT_NOISE


def _compute_kernel_ranges(
    config: RoundConfig, epoch_size: int, learning_rate: float
) -> KernelRanges:
    step_count = _count_steps(config, epoch_size)
    adam_rms = math.sqrt(step_count)
    muon_rms = _MUON_RMS_PER_STEP * step_count**_MUON_RMS_EXPONENT
    adam_range = min(_KERNEL_RANGE_PER_RMS * adam_rms, _MAX_DELTA_PER_STEP * step_count)
    inner_range = _KERNEL_RANGE_PER_RMS * muon_rms if config.optimizer == "muon" else adam_range
    return KernelRanges(inner=inner_range * learning_rate, other=adam_range * learning_rate)
