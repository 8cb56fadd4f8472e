"""95% lower bounds on epsilon, from guesses about canaries that are each included with chance 1/2.

The number of guesses must not depend on whether they are correct.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtr, ndtri
from scipy.stats import binom

from fedmask_client.privacy.accountant import compute_epsilon
from fedmask_client.storage.ledger_file import PrivacyCharge

_SIGNIFICANCE = 0.05
_MAX_PARAMETER = 32.0  # of epsilon, and of Gaussian DP's mu
_TOLERANCE = 1e-3


class Guesses(NamedTuple):
    """The attacker's guesses about some of the canaries. It abstains on the others."""

    canary_count: int
    guess_count: int
    correct_count: int


def compute_lower_bound(guesses: Guesses, delta: float) -> float:
    """Return the largest epsilon whose (epsilon, `delta`)-DP the guesses refute, for any mechanism.

    This is corollary 5.4 of Steinke, Nasr and Jagielski 2023. Its term for `delta` limits the bound
    to about 8.2 at 1e-5, whatever the number of canaries.
    """
    error_count = guesses.guess_count - guesses.correct_count
    additional_errors = np.arange(1, guesses.correct_count + 1)

    def is_refuted(epsilon: float) -> bool:
        # Randomized response is the most accurate epsilon-DP mechanism.
        errors = binom(guesses.guess_count, expit(-epsilon))
        tail = errors.cdf(error_count)
        masses = errors.pmf(error_count + additional_errors).cumsum()
        max_density = np.max(masses / additional_errors, initial=0)
        return bool(tail + 2 * guesses.canary_count * delta * max_density <= _SIGNIFICANCE)

    return _find_largest(is_refuted)


def compute_gaussian_lower_bound(guesses: Guesses, delta: float) -> float:
    """Return the epsilon of the weakest Gaussian DP guarantee that the guesses refute.

    This is algorithm 3 of Mahloujifar, Melis and Chaudhuri 2024. It tests the accountant's claim
    for a site without subsampling, and is much closer to the true value than `compute_lower_bound`.
    """
    canary_count, guess_count, correct_count = guesses

    def is_refuted(mu: float) -> bool:
        # Lower bounds on the mass of correct and of incorrect guesses, if the result were likely.
        correct_mass = _SIGNIFICANCE * correct_count / canary_count
        incorrect_mass = _SIGNIFICANCE * (guess_count - correct_count) / canary_count
        for count in reversed(range(correct_count)):
            increase = ndtr(ndtri(correct_mass) - mu) - incorrect_mass
            if increase <= 0:
                break
            incorrect_mass += increase
            correct_mass += increase * count / (guess_count - count)
            if correct_mass + incorrect_mass > guess_count / canary_count:
                return True
        return False

    mu = _find_largest(is_refuted)
    return compute_epsilon([PrivacyCharge(1 / mu, 1, 1)], delta=delta) if mu else 0.0


def _find_largest(is_refuted: Callable[[float], bool]) -> float:
    """Bisect for the largest refuted parameter, or return 0 if there is none."""
    lower = 0.0
    upper = _MAX_PARAMETER
    while upper - lower > _TOLERANCE:
        middle = (lower + upper) / 2
        if is_refuted(middle):
            lower = middle
        else:
            upper = middle
    return lower
