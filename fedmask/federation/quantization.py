"""Model updates as integers whose sum over a cohort cannot overflow.

An update's vector starts with the trainable parameters: one segment of 16 or 32 bits, or else two
segments of 8-bit convolution kernels and one of 16 bits for the few other parameters. The last
segment has the client's weight and then batch normalization's running statistics, in 64-bit fixed
point, because they have no bound that is known in advance.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedmask.common.arrays import FloatArray, StateDict
from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask.federation.messages import TrainConfig
from fedmask.federation.vectors import QuantizedVector
from fedmask.federation.weighting import apply_weight
from fedmask.models.kernels import is_inner_kernel, is_kernel

_STATISTIC_BITS = 64
# A statistic takes 48 bits, so the sum over 32,768 clients does not overflow.
_STATISTIC_STEP = 2.0**-24
_STATISTIC_CLIPPING_RANGE = 2.0**24
_MAX_FLOAT32_LEVEL = 2**22  # Below it, float32 is precise enough, and three times as fast.
_CHUNK_LENGTH = 2**15  # All passes over a chunk stay in the CPU's cache.
_FLOAT32_OFFSET_BITS = 16


class WeightedDelta(NamedTuple):
    """A change of a model's state, and the total weight of the clients that it averages."""

    delta: StateDict
    weight: float


class _Segment(NamedTuple):
    """The sorted names of the parameters that have the same width and clipping range."""

    names: list[str]
    bits: int


def is_running_statistic(name: str) -> bool:
    """Return whether a state entry is a running mean or variance of batch normalization."""
    return name.endswith(("running_mean", "running_var"))


def compute_max_level(bits: int, client_count: int) -> int:
    """Return the largest magnitude that a client may send, so that the sum fits in `bits`."""
    return int((2 ** (bits - 1) - 1) // client_count)


def create_zero_update(state: StateDict, bits: int) -> QuantizedVector:
    """Return a vector of zeros with the layout of an update of `state`."""
    parameters = [
        np.zeros(sum(state[name].size for name in segment.names), f"<u{segment.bits // 8}")
        for segment in _list_segments(state, bits)
    ]
    statistic_count = sum(state[name].size for name in _list_statistic_names(state))
    return [*parameters, np.zeros(1 + statistic_count, "<u8")]


def clip_values(values: FloatArray, clipping_range: float) -> None:
    """Limit `values` to plus or minus `clipping_range`, in place."""
    values.clip(-clipping_range, clipping_range, out=values)


def round_stochastically(values: NDArray[Any], rng: np.random.Generator) -> None:
    """Round float32 or float64 `values` up or down to integers, in place.

    The bias is at most 2^-17 of a level. For float32, one 64-bit draw serves four values.
    """
    if values.dtype == np.float32:
        draws = rng.bit_generator.random_raw((len(values) + 3) // 4)
        offsets = draws.view(np.uint16)[: len(values)].astype(np.float32)
        offsets += 0.5
        offsets *= 2.0**-_FLOAT32_OFFSET_BITS
        values += offsets
    else:
        values += rng.random(len(values))
    np.floor(values, out=values)


def encode_update(
    delta: StateDict,
    weight: float,
    config: TrainConfig,
    client_count: int,
    rng: np.random.Generator,
) -> QuantizedVector:
    """Weight, clip and quantize one client's `delta`, for a sum over `client_count` clients.

    Raises:
        RequestRejectedError: `delta` contains NaN or infinity.
    """
    vector = []
    for segment, clipping_range in _list_segment_ranges(delta, config):
        max_level = compute_max_level(segment.bits, client_count)
        dtype = np.float32 if max_level < _MAX_FLOAT32_LEVEL else np.float64
        values = _flatten(delta, segment.names, dtype)
        integers = np.empty(len(values), f"<i{segment.bits // 8}")
        for start in range(0, len(values), _CHUNK_LENGTH):
            levels = values[start : start + _CHUNK_LENGTH]
            _check_finite(levels)
            # One multiplication applies the weight and converts to quantization levels.
            apply_weight(levels, weight * max_level / clipping_range)
            round_stochastically(levels, rng)
            clip_values(levels, max_level)  # Last, because the random offset can round upward.
            integers[start : start + _CHUNK_LENGTH] = levels
        vector.append(integers.view(f"<u{segment.bits // 8}"))

    statistics = _flatten(delta, _list_statistic_names(delta), np.float64)
    _check_finite(statistics)
    clip_values(statistics, _STATISTIC_CLIPPING_RANGE)
    apply_weight(statistics, weight)
    fixed_point = (np.append(weight, statistics) / _STATISTIC_STEP).round()

    return [*vector, _to_unsigned(fixed_point, _STATISTIC_BITS)]


def decode_mean_update(
    total: QuantizedVector, state: StateDict, config: TrainConfig, client_count: int
) -> WeightedDelta:
    """Convert a sum of updates into their weighted mean, with the names and shapes of `state`.

    `client_count` is the value that the clients passed to `encode_update`.

    Raises:
        RequestRejectedError: The sum of the weights is out of range.
    """
    *segment_levels, fixed_point = (segment.view(f"<i{segment.itemsize}") for segment in total)
    weight = float(fixed_point[0] * _STATISTIC_STEP)
    if not 0 < weight <= client_count:
        raise RequestRejectedError(
            RejectionCode.INVALID_WEIGHT_SUM,
            "the sum of the weights is out of range, so a site sent an invalid update",
        )
    delta: StateDict = {}
    segment_ranges = _list_segment_ranges(state, config)
    for levels, (segment, clipping_range) in zip(segment_levels, segment_ranges, strict=True):
        step = clipping_range / compute_max_level(segment.bits, client_count)
        delta |= _unflatten(levels * (step / weight), segment.names, state)
    statistics = fixed_point[1:] * (_STATISTIC_STEP / weight)
    delta |= _unflatten(statistics, _list_statistic_names(state), state)
    return WeightedDelta(delta, weight)


def get_clipping_ranges(state: StateDict, config: TrainConfig) -> dict[str, float]:
    """Return the bound on the weighted delta of each trainable parameter of `state`, by name."""
    return {
        name: clipping_range
        for segment, clipping_range in _list_segment_ranges(state, config)
        for name in segment.names
    }


def _check_finite(values: FloatArray) -> None:
    if not np.isfinite(values).all():
        raise RequestRejectedError(
            RejectionCode.UPDATE_NOT_FINITE, "training produced values that are not finite"
        )


def _list_segments(state: StateDict, bits: int) -> list[_Segment]:
    names = [name for name in sorted(state) if not is_running_statistic(name)]
    if bits != 8:
        return [_Segment(names, bits)]
    kernel_names = [name for name in names if is_kernel(state[name].shape)]
    return [
        _Segment([name for name in kernel_names if is_inner_kernel(state[name].shape)], 8),
        _Segment([name for name in kernel_names if not is_inner_kernel(state[name].shape)], 8),
        _Segment([name for name in names if not is_kernel(state[name].shape)], 16),
    ]


def _list_segment_ranges(state: StateDict, config: TrainConfig) -> list[tuple[_Segment, float]]:
    """Pair each segment with its clipping range."""
    segments = _list_segments(state, config.bits)
    ranges = [config.clipping_range] * len(segments)
    if config.bits == 8 and config.kernel_ranges:
        ranges = [config.kernel_ranges.inner, config.kernel_ranges.other, config.clipping_range]
    return list(zip(segments, ranges, strict=True))


def _list_statistic_names(state: StateDict) -> list[str]:
    return sorted(filter(is_running_statistic, state))


def _flatten(state: StateDict, names: list[str], dtype: type[np.floating[Any]]) -> FloatArray:
    if not names:
        return np.empty(0, dtype)
    return np.concatenate([state[name].ravel() for name in names], dtype=dtype)


def _unflatten(values: FloatArray, names: list[str], template: StateDict) -> StateDict:
    state: StateDict = {}
    start = 0
    for name in names:
        end = start + template[name].size
        state[name] = values[start:end].reshape(template[name].shape).astype(np.float32)
        start = end
    return state


def _to_unsigned(integers: FloatArray, bits: int) -> NDArray[np.unsignedinteger[Any]]:
    """Return the two's complement of integer-valued floats."""
    return integers.astype(f"<i{bits // 8}").view(f"<u{bits // 8}")
