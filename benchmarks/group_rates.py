"""Comparing an event's rate between groups, by direct standardization and a cluster bootstrap."""

from typing import NamedTuple

import numpy as np

from fedmask.common.arrays import BoolArray, FloatArray, IntArray

_RESAMPLE_COUNT = 2000
_INTERVAL_PERCENTILES = (2.5, 97.5)


class Estimate(NamedTuple):
    """A value with the bounds of its 95% interval."""

    value: float
    low: float
    high: float


class GroupRate(NamedTuple):
    """A group's standardized rate, and that rate minus the one of all other groups together."""

    rate: Estimate
    gap: Estimate


def compare_group_rates(
    is_event: BoolArray, *, groups: IntArray, strata: IntArray, clusters: IntArray
) -> list[GroupRate]:
    """Return each group's rate as if all groups had the pooled distribution of `strata`.

    All arguments are (n,), and the last three are indices from 0. A stratum that lacks a group is
    left out. Observations of one cluster are correlated, so the bootstrap weights whole clusters.
    Its weights are exponential (Rubin 1981), so no resample has an empty stratum.
    """
    shape = (clusters.max() + 1, groups.max() + 1, strata.max() + 1)
    totals = np.zeros(shape)
    events = np.zeros(shape)
    np.add.at(totals, (clusters, groups, strata), 1)
    np.add.at(events, (clusters, groups, strata), is_event)
    is_shared_stratum = totals.sum(0).all(0)
    if not is_shared_stratum.any():
        raise ValueError("no stratum has observations of every group")

    cluster_weights = np.random.default_rng(0).exponential(size=(1 + _RESAMPLE_COUNT, len(totals)))
    cluster_weights[0] = 1  # The first row is the data as it is.
    totals = np.tensordot(cluster_weights, totals[..., is_shared_stratum], 1)
    events = np.tensordot(cluster_weights, events[..., is_shared_stratum], 1)
    pooled_totals = totals.sum(1, keepdims=True)
    stratum_weights = pooled_totals / pooled_totals.sum(2, keepdims=True)
    rates = (stratum_weights * events / totals).sum(2)
    other_events = events.sum(1, keepdims=True) - events
    other_rates = (stratum_weights * other_events / (pooled_totals - totals)).sum(2)
    return [
        GroupRate(_summarize_resamples(rate), _summarize_resamples(rate - other_rate))
        for rate, other_rate in zip(rates.T, other_rates.T, strict=True)
    ]


def _summarize_resamples(values: FloatArray) -> Estimate:
    low, high = np.percentile(values[1:], _INTERVAL_PERCENTILES)
    return Estimate(float(values[0]), float(low), float(high))
