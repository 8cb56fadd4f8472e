import numpy as np
import pytest
from scipy.stats import norm

from fedmask_client.storage.ledger_file import PrivacyCharge
from fedmask_simulation.audit.roc import RocCurve, is_above_ceiling

DELTA = 1e-5
IS_MEMBER = np.arange(4000) % 2 == 0
CHARGES = [PrivacyCharge(noise_multiplier=2, sample_rate=1, steps=1)] * 4  # mu is 1


def is_leak_detected(scores):
    curve = RocCurve.from_scores(scores, IS_MEMBER)
    return is_above_ceiling(curve, RocCurve.from_charges(CHARGES, DELTA), IS_MEMBER, 0.001)


def test_tied_scores_count_as_half():
    curve = RocCurve.from_scores(np.array([3.0, 2, 2, 1]), np.array([True, True, False, False]))
    assert curve.compute_auc() == 3.5 / 4
    assert curve.get_true_positive_rate(0.25) == 0.75


def test_ceiling_is_that_of_the_composed_gaussian_mechanism():
    ceiling = RocCurve.from_charges(CHARGES, DELTA)
    assert ceiling.compute_auc() == pytest.approx(norm.cdf(0.5**0.5), abs=1e-4)
    expected_rate = norm.cdf(norm.ppf(0.01) + 1)
    assert ceiling.get_true_positive_rate(0.01) == pytest.approx(expected_rate, abs=1e-4)


def test_ceiling_without_charges_is_chance():
    assert RocCurve.from_charges([], DELTA).compute_auc() == pytest.approx(0.5)


@pytest.mark.parametrize(("mu", "expected"), [(0, False), (1, False), (1.4, True)])
def test_only_a_signal_above_the_guarantee_is_a_leak(mu, expected):
    scores = mu * IS_MEMBER + np.random.default_rng(0).normal(size=len(IS_MEMBER))
    assert is_leak_detected(scores) is expected


def test_a_certain_minority_is_a_leak_despite_a_low_auc():
    scores = np.random.default_rng(0).normal(size=len(IS_MEMBER))
    scores[:1000:2] += 100
    assert RocCurve.from_scores(scores, IS_MEMBER).compute_auc() < 0.7
    assert is_leak_detected(scores)
