from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binom, binomtest

from fedmask_client.monitoring.estimator import Basis
from fedmask_client.monitoring.intervals import (
    Counted,
    Truth,
    estimate_from_counts,
    estimate_from_error_rates,
    estimate_from_sample,
)
from tests.helpers.rate_simulation import (
    SCENARIOS,
    Traffic,
    measure_coverage,
    simulate_estimate,
)


@pytest.mark.parametrize("trial_count", [40, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", SCENARIOS)
def test_interval_covers_the_true_rate(name, trial_count):
    result = measure_coverage(SCENARIOS[name], trial_count, seed=2)
    assert result.coverage >= binom.ppf(0.001, trial_count, 0.95) / trial_count
    if not any(traffic.skip_rate for traffic in SCENARIOS[name]):
        assert abs(result.bias) < 1.5 * result.width / trial_count**0.5


def test_correction_removes_bias_and_is_narrower_than_the_labels_alone():
    result = measure_coverage([Traffic(miss_rate=0.06, false_mask_rate=0.02)], 60, seed=0)
    labels_alone = estimate_from_counts(160, 40)
    assert result.counted_bias < -0.04
    assert abs(result.bias) < 0.01
    assert result.width < 0.7 * (labels_alone.high - labels_alone.low)


@pytest.mark.parametrize(
    ("scenario", "expected_basis", "expected_label_count"),
    [
        ([Traffic(label_count=19)], Basis.MODEL, 0),
        ([Traffic(label_count=20)], Basis.SAMPLE, 20),
        ([Traffic(track_count=6, label_count=3)], Basis.SAMPLE, 3),
        ([Traffic(day=-1), Traffic(label_count=1)], Basis.ERROR_RATES, 201),
        ([Traffic(day=-31), Traffic(label_count=0)], Basis.MODEL, 0),
        ([Traffic(day=-1), Traffic(label_count=0, model="tuned")], Basis.MODEL, 0),
        ([Traffic(day=-1), Traffic(label_count=0, camera="hall")], Basis.MODEL, 0),
        ([Traffic(), Traffic(label_count=0, day=1, model="tuned")], Basis.PARTIAL, 200),
        ([Traffic(), Traffic(label_count=0, camera="hall", has_crops=False)], Basis.PARTIAL, 200),
    ],
)
def test_basis_names_the_weakest_evidence(scenario, expected_basis, expected_label_count):
    estimate, counted_rate = simulate_estimate(scenario, np.random.default_rng(0))
    assert (estimate.basis, estimate.label_count) == (expected_basis, expected_label_count)
    if expected_basis is Basis.MODEL:
        assert estimate.rate == pytest.approx(counted_rate)
    if expected_basis is Basis.PARTIAL:
        assert estimate.corrected_fraction == pytest.approx(0.5)


def test_skipping_widens_the_interval():
    traffic = Traffic(miss_rate=0.3)
    widths = [
        measure_coverage([replace(traffic, skip_rate=skip_rate)], 5, seed=0).width
        for skip_rate in (0, 1)
    ]
    assert widths[1] > widths[0] + 0.2


@pytest.mark.parametrize(("mask_count", "other_count"), [(7, 3), (10, 0), (0, 10), (160, 40)])
def test_labeling_everyone_gives_the_exact_binomial_interval(mask_count, other_count):
    expected = binomtest(mask_count, mask_count + other_count).proportion_ci()
    labels = np.zeros((3, 4))
    labels[0, :2] = mask_count, other_count
    assert estimate_from_counts(mask_count, other_count)[1:3] == pytest.approx(expected)
    assert estimate_from_sample(labels.sum(1), labels)[1:3] == pytest.approx(expected, abs=0.03)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([0, 0, 1, 30]), min_size=12, max_size=12),
    st.lists(st.sampled_from([0, 1, 10**6]), min_size=3, max_size=3),
)
def test_limits_are_ordered_fractions(label_counts, unlabeled_counts):
    labels = np.reshape(label_counts, (3, 4)).astype(float)
    counts = labels.sum(1) + unlabeled_counts
    intervals = [estimate_from_sample(counts, labels)]
    if labels[:2].any():
        intervals.append(estimate_from_error_rates(*map(int, counts), labels))
    for interval in filter(None, intervals):
        assert 0 <= interval.low <= interval.rate <= interval.high <= 1
        assert interval.low < interval.high


def test_labels_of_only_non_faces_leave_the_counted_rate():
    labels = np.zeros((len(Counted), len(Truth)))
    labels[Counted.OTHER, Truth.EXCLUDED] = 20
    assert estimate_from_error_rates(80, 20, 0, labels)[:3] == (0.8, 0, 1)
