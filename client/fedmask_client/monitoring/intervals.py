"""Three estimators of the mask rate, each with a 95% confidence interval.

The estimand is the probability that a counted person wears a mask correctly. Counts are by
`Counted` class, and a label table has the shape (`Counted`, `Truth`).

Normal approximations fail with few labels, rare errors and rates near 0 or 1. Each limit is
instead a quantile of gamma variates with an added adverse observation. For one proportion that is
the Clopper-Pearson interval; for weighted sums it follows Fay and Feuer (1997).
"""

import math
from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, gammaincinv, ndtri

type Table = NDArray[np.float64]

TAIL_PROBABILITY = 0.025

_DRAW_COUNT = 2000
_PROBABILITIES = (np.arange(_DRAW_COUNT) + 0.5) / _DRAW_COUNT
_MIN_APPROXIMATE_SHAPE = 10
_EPSILON = 1e-9
_NEGLIGIBLE_WEIGHT = 1e-6
# Without a labeled person of each class, the labels cannot show that the model separates them.
_MIN_YOUDEN_INDEX = 0.25


class Counted(IntEnum):
    """The class in which a track was counted. `OTHER` is `no_mask` or `incorrect`."""

    MASK = 0
    OTHER = 1
    UNSURE = 2


class Truth(IntEnum):
    """What review says of a track. `UNKNOWN` is a nonresponse."""

    MASK = 0
    OTHER = 1
    EXCLUDED = 2
    UNKNOWN = 3


class RateInterval(NamedTuple):
    """An estimate and its limits, for `people_count` people."""

    rate: float
    low: float
    high: float
    people_count: float


def estimate_from_counts(
    mask_count: int, other_count: int, tail_probability: float = TAIL_PROBABILITY
) -> RateInterval:
    """Return the counted rate with its Clopper-Pearson interval, which ignores model errors."""
    low, high = 0.0, 1.0
    if mask_count:
        low = float(betaincinv(mask_count, other_count + 1, tail_probability))
    if other_count:
        high = float(betaincinv(mask_count + 1, other_count, 1 - tail_probability))
    people_count = mask_count + other_count
    return RateInterval(mask_count / people_count, low, high, people_count)


def estimate_from_sample(counts: Table, labels: Table) -> RateInterval | None:
    """Apply prediction-powered inference, stratified by counted class (Fisch et al. 2024).

    Args:
        counts: (3,) the tracks that the sample was drawn from, including non-faces.
        labels: The sample's label table. A row sums to its effective sample size.

    Returns:
        None if no track is estimated to be a person.
    """
    # The estimate trusts the model where there is no label. The limits assume the worst there.
    imputed = _assign_unknown(labels, None)
    imputed += np.diag(imputed.sum(1) == 0)
    people = (counts / imputed.sum(1)) @ imputed
    people_count = people[Truth.MASK] + people[Truth.OTHER]
    if people_count <= 0:
        return None
    low = _compute_sample_limit(counts, labels, Truth.OTHER)
    high = _compute_sample_limit(counts, labels, Truth.MASK)
    return _create_interval(people[Truth.MASK] / people_count, low, high, people_count)


def estimate_from_error_rates(
    mask_count: int,
    other_count: int,
    removed_count: int,
    labels: Table,
    chance_tail: float | None = None,
) -> RateInterval:
    """Correct counts with the labels of another time, at which the rate may have differed.

    This is the Rogan-Gladen (1978) estimator. It assumes that the model's error rates for each
    true class, and the fraction of non-faces, are the same at both times.

    Args:
        mask_count: The tracks counted as `MASK`, without those that review has removed.
        other_count: Likewise for `OTHER`. The sum of both must be positive.
        removed_count: The classified tracks that review has removed as non-faces.
        labels: The label table. It sums to its effective sample size.
        chance_tail: If set, each limit assumes that chance has moved the counted rate to its own
            limit at this tail probability.
    """
    counted = estimate_from_counts(mask_count, other_count, chance_tail or TAIL_PROBABILITY)
    imputed = _assign_unknown(labels, None)
    if not imputed[:, : Truth.EXCLUDED].any():
        # All labels are non-faces, so the error rates are undefined.
        return RateInterval(counted.rate, 0.0, 1.0, _EPSILON)
    classified = imputed[: Counted.UNSURE]
    non_face_fraction = classified[:, Truth.EXCLUDED].sum() / classified.sum()
    expected_non_faces = non_face_fraction * (counted.people_count + removed_count)
    remaining_fraction = max(1 - removed_count / (expected_non_faces + _EPSILON), 0)

    limits = []
    for truth, extreme_rate in [(Truth.OTHER, counted.low), (Truth.MASK, counted.high)]:
        counted_rates = np.asarray(extreme_rate)
        if chance_tail is None:
            shapes = np.array([mask_count, other_count], float)
            shapes[truth] += 1
            masks, others = _draw_gamma(shapes)
            counted_rates = masks / (masks + others)
        tables = _draw_label_tables(labels, truth)
        limits.append(_get_limit(_solve_rate(counted_rates, tables, remaining_fraction), truth))
    # A class without labels is assumed to be counted correctly.
    table = imputed + _NEGLIGIBLE_WEIGHT * np.eye(len(Counted))
    rate = _solve_rate(np.asarray(counted.rate), table, remaining_fraction)
    classified_people = counted.people_count - remaining_fraction * expected_non_faces
    labeled_people = imputed[:, : Truth.EXCLUDED].sum(1) + _EPSILON
    people_count = classified_people * labeled_people.sum() / labeled_people[: Counted.UNSURE].sum()
    low, high = limits
    if high <= 0 or low >= 1:  # No true rate explains the counts, so the errors have changed.
        low, high = min(low, counted.low), max(high, counted.high)
    return _create_interval(float(rate), low, high, people_count)


def combine_intervals(parts: Sequence[RateInterval]) -> RateInterval:
    """Average disjoint groups of people. They may share labels, so errors must not cancel."""
    people_count = sum(part.people_count for part in parts)
    rate, low, high = (
        sum(part.people_count * getattr(part, name) for part in parts) / people_count
        for name in ("rate", "low", "high")
    )
    return _create_interval(rate, low, high, people_count)


def _create_interval(rate: float, low: float, high: float, people_count: float) -> RateInterval:
    """Clip to fractions. The interval of a `rate` outside them is shifted, to keep its width."""
    clipped_rate = min(max(float(rate), 0.0), 1.0)
    low = min(max(float(low - max(rate - 1, 0)), 0.0), clipped_rate)
    high = max(min(float(high + max(-rate, 0)), 1.0), clipped_rate)
    return RateInterval(clipped_rate, low, high, max(float(people_count), _EPSILON))


def _assign_unknown(labels: Table, truth: Truth | None) -> Table:
    """Return a (3, 3) table with the nonresponses as `truth`, or for None as they were counted."""
    table = labels[:, : Truth.UNKNOWN].astype(float)
    if truth is None:
        return np.asarray(table + np.diag(labels[:, Truth.UNKNOWN]))
    table[:, truth] += labels[:, Truth.UNKNOWN]
    return table


def _compute_sample_limit(counts: Table, labels: Table, truth: Truth) -> float:
    """Return the upper limit if `truth` is `MASK`, and the lower one if it is `OTHER`."""
    table = _assign_unknown(labels, truth)
    table[table.sum(1) == 0, truth] = 1
    sizes = table.sum(1)
    # The adverse observation joins the stratum in which it changes the rate most.
    influence = counts / (sizes + 1) * (1 - table[:, truth] / sizes + _EPSILON)
    table[influence.argmax(), truth] += 1
    cells = _draw_gamma(table) + _EPSILON
    weights = _draw_gamma(counts + (np.arange(len(counts)) == influence.argmax()))
    people = (cells * (weights / cells.sum(1))[:, None]).sum(0)
    return _get_limit(people[Truth.MASK] / (people[Truth.MASK] + people[Truth.OTHER]), truth)


def _draw_label_tables(labels: Table, truth: Truth) -> Table:
    """Draw (3, 3, n) tables in which one more person of each class is counted against `truth`."""
    table = _assign_unknown(labels, truth)
    table[Counted.OTHER if truth is Truth.MASK else Counted.MASK, : Truth.EXCLUDED] += 1
    return _draw_gamma(table)


def _solve_rate(counted_rate: Table, table: Table, non_face_scale: float) -> Table:
    """Return the true rate at which the errors in `table` produce `counted_rate`."""
    people = table[:, : Truth.EXCLUDED].sum(0) + _EPSILON
    people_count = people.sum(0)
    # A track's score is its residual from `counted_rate`. The scores sum to 0 at the true rate.
    scores = table[Counted.MASK] * (1 - counted_rate) - table[Counted.OTHER] * counted_rate
    total_score = scores[Truth.MASK] + scores[Truth.OTHER] + non_face_scale * scores[Truth.EXCLUDED]
    slope = scores[Truth.MASK] / people[Truth.MASK] - scores[Truth.OTHER] / people[Truth.OTHER]
    classified_count = table[: Counted.UNSURE, : Truth.EXCLUDED].sum((0, 1)) + _EPSILON
    slope = np.maximum(slope, _MIN_YOUDEN_INDEX * classified_count / people_count)
    return np.asarray((people[Truth.MASK] - total_score / slope) / people_count)


def _draw_gamma(shapes: Table) -> Table:
    """Return gamma variates along a new last axis, from a fixed Latin hypercube sample.

    Counts (one axis) and label tables (two axes) use different dimensions, and are independent.
    """
    first_dimension = 0 if shapes.ndim == 1 else len(Counted)
    variates = np.zeros((shapes.size, _DRAW_COUNT))
    for index, shape in enumerate(shapes.ravel().tolist()):
        ranks, normals = _get_hypercube_dimension(first_dimension + index)
        if shape >= _MIN_APPROXIMATE_SHAPE:
            # The cube root of a gamma variate is nearly normal (Wilson and Hilferty 1931).
            root = 1 - 1 / (9 * shape) + normals / (3 * math.sqrt(shape))
            variates[index] = shape * root * root * root
        elif rounded_shape := round(shape, 1):
            variates[index] = _get_gamma_quantiles(rounded_shape)[ranks]
    return variates.reshape(*shapes.shape, _DRAW_COUNT)


@cache
def _get_hypercube_dimension(dimension: int) -> tuple[NDArray[np.int64], Table]:
    """Return a permutation of the draws, and the standard normal quantiles in that order."""
    ranks = np.random.default_rng(dimension).permutation(_DRAW_COUNT)
    return ranks, ndtri(_PROBABILITIES[ranks])


@cache
def _get_gamma_quantiles(shape: float) -> Table:
    return np.asarray(gammaincinv(shape, _PROBABILITIES))


def _get_limit(rates: Table, truth: Truth) -> float:
    tail_index = int(TAIL_PROBABILITY * _DRAW_COUNT)
    index = _DRAW_COUNT - 1 - tail_index if truth is Truth.MASK else tail_index
    return float(np.partition(rates, index)[index])
