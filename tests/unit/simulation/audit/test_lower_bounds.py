import numpy as np
import pytest

from fedmask.config.loader import load_config
from fedmask_client.config import DEFAULT_EPSILON
from fedmask_client.privacy.accountant import compute_epsilon
from fedmask_client.storage.ledger_file import PrivacyCharge
from fedmask_simulation.audit.config import AuditConfig
from fedmask_simulation.audit.lower_bounds import (
    Guesses,
    compute_gaussian_lower_bound,
    compute_lower_bound,
)

DELTA = 1e-5


def test_bound_without_delta_is_the_binomial_one():
    accuracy = 0.05 ** (1 / 100)  # at which 100 correct guesses have probability 0.05
    expected = np.log(accuracy / (1 - accuracy))
    assert compute_lower_bound(Guesses(100, 100, 100), 0) == pytest.approx(expected, abs=2e-3)


def test_delta_lowers_the_bound_more_for_more_canaries():
    bounds = [compute_lower_bound(Guesses(count, 100, 75), 1e-4) for count in (100, 1000)]
    assert compute_lower_bound(Guesses(100, 100, 75), 0) > bounds[0] > bounds[1] > 0


@pytest.mark.parametrize("compute_bound", [compute_lower_bound, compute_gaussian_lower_bound])
@pytest.mark.parametrize("correct_count", [0, 50, 55])
def test_chance_refutes_nothing(compute_bound, correct_count):
    assert compute_bound(Guesses(100, 100, correct_count), DELTA) == 0


def test_default_canary_count_can_refute_the_default_budget():
    count = load_config(AuditConfig, "audit").canaries.count
    assert compute_lower_bound(Guesses(count, count, count), DELTA) > DEFAULT_EPSILON


@pytest.mark.parametrize("guess_count", [100, 1000, 10_000])
def test_optimal_attack_on_the_gaussian_mechanism_stays_below_its_epsilon(guess_count):
    rng = np.random.default_rng(0)
    signs = rng.choice([-0.5, 0.5], 10_000)
    scores = signs + rng.normal(size=len(signs))
    indices = np.argsort(-np.abs(scores))[:guess_count]
    guesses = Guesses(len(signs), guess_count, int((scores * signs > 0)[indices].sum()))

    epsilon = compute_epsilon([PrivacyCharge(1, 1, 1)], delta=DELTA)
    gaussian_bound = compute_gaussian_lower_bound(guesses, DELTA)
    assert 0 < compute_lower_bound(guesses, DELTA) < gaussian_bound < epsilon
