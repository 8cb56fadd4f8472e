"""The noise in a day's rates. It is unseeded, and each bound is at least 6 standard errors wide."""

import numpy as np
import pytest

from fedmask.federation.fleet import DailySum
from fedmask_client.privacy.daily_rates import privatize_counts

NOISE_MULTIPLIER = 4
SAMPLE_COUNT = 2000


def sample_releases(label_counts):
    return [privatize_counts(label_counts, NOISE_MULTIPLIER) for _ in range(SAMPLE_COUNT)]


@pytest.mark.parametrize("label_counts", [(0, 200, 0), (60, 120, 20)])
def test_each_count_has_the_whole_noise_and_the_variances_cover_it(label_counts):
    release = DailySum(*np.array(sample_releases(label_counts)).T)
    rates = np.array([release.no_mask_rate, release.mask_rate, release.incorrect_rate])
    expected_covariance = np.eye(3) * NOISE_MULTIPLIER**2
    assert np.cov(rates * release.people) == pytest.approx(expected_covariance, abs=3.2)
    assert release.people.var() == pytest.approx(release.people_variance[0], rel=0.2)
    errors = abs(rates - np.array(label_counts)[:, None] / 200)
    assert ((errors < 1.96 * np.sqrt(release.rate_variance)).mean(axis=1) > 0.92).all()


def test_rate_variance_does_not_reveal_the_rate():
    releases = [privatize_counts(counts, 1e-9) for counts in [(0, 200, 0), (100, 100, 0)]]
    assert releases[0].rate_variance == pytest.approx(releases[1].rate_variance, rel=1e-6, abs=0)


def test_withholding_depends_on_the_noised_total():
    assert sample_releases((0, 0, 0)).count(None) > 0.99 * SAMPLE_COUNT
    assert 0.3 * SAMPLE_COUNT < sample_releases((0, 21, 0)).count(None) < 0.7 * SAMPLE_COUNT
