import numpy as np
import pytest

from fedmask.evaluation.intervals import compute_paired_difference, compute_wilson_interval


def test_wilson_interval_matches_a_published_example():
    # Newcombe 1998, table II
    assert compute_wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)


def test_interval_without_trials_is_uninformative():
    assert compute_wilson_interval(1, -2) == (0, 1)


@pytest.mark.parametrize("noise_std", [0, 8])
def test_interval_covers_the_true_proportion(noise_std):
    rng = np.random.default_rng(0)
    exact_successes = rng.binomial(100, 0.85, 2000)
    successes = exact_successes + rng.normal(0, noise_std, 2000)
    failures = 100 - exact_successes + rng.normal(0, noise_std, 2000)

    intervals = [
        compute_wilson_interval(success_count, success_count + failure_count, noise_std**2)
        for success_count, failure_count in zip(successes, failures, strict=True)
    ]

    assert 0.92 < np.mean([low <= 0.85 <= high for low, high in intervals]) < 0.98


def test_paired_difference_counts_sampling_and_noise():
    difference = compute_paired_difference(improved=12, regressed=5, trials=100, noise_variance=4)

    assert difference == pytest.approx((0.07, 0.05))
