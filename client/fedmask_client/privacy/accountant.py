"""The epsilon of a composition of Gaussian mechanisms with an L2 sensitivity of 1."""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, lru_cache

from scipy.special import log_ndtr

from fedmask_client.storage.ledger_file import PrivacyCharge

_EPSILON_TOLERANCE = 1e-9
_NOISE_TOLERANCE = 1e-4
_MAX_PRV_EPSILON = 100  # The PRV accountant's memory grows with epsilon.


def compute_epsilon(charges: Iterable[PrivacyCharge], *, delta: float) -> float:
    """Return an upper bound on the epsilon of `charges`, which is exact without subsampling."""
    step_counts: Counter[tuple[float, float]] = Counter()
    for charge in charges:
        step_counts[charge.noise_multiplier, charge.sample_rate] += charge.steps
    merged = tuple(PrivacyCharge(*key, steps) for key, steps in step_counts.items() if steps)
    if not all(charge.noise_multiplier for charge in merged):
        return math.inf
    # Subsampling never raises epsilon, so this bound holds for any sample rates.
    epsilon = _compute_gaussian_epsilon(merged, delta)
    if any(charge.sample_rate < 1 for charge in merged):
        return min(epsilon, _compute_subsampled_epsilon(merged, delta))
    return epsilon


@cache
def calibrate_noise_multiplier(
    *, epsilon: float, delta: float, sample_rate: float, steps: int
) -> float:
    """Return the smallest noise multiplier with which `steps` steps stay within the budget."""

    def is_within_budget(noise_multiplier: float) -> bool:
        charge = PrivacyCharge(noise_multiplier, sample_rate, steps)
        return compute_epsilon([charge], delta=delta) <= epsilon

    return _find_smallest(is_within_budget, _NOISE_TOLERANCE)


def _compute_gaussian_epsilon(charges: tuple[PrivacyCharge, ...], delta: float) -> float:
    """Compose in Gaussian DP (Dong et al. 2022), and convert (Balle and Wang 2018, theorem 8)."""
    mu = math.hypot(*(math.sqrt(charge.steps) / charge.noise_multiplier for charge in charges))

    def is_within_delta(epsilon: float) -> bool:
        first_term = math.exp(log_ndtr(mu / 2 - epsilon / mu))
        second_term = math.exp(min(epsilon + log_ndtr(-mu / 2 - epsilon / mu), 0))
        return first_term - second_term <= delta

    if not mu or is_within_delta(0):
        return 0.0
    return _find_smallest(is_within_delta, _EPSILON_TOLERANCE)


@lru_cache
def _compute_subsampled_epsilon(charges: tuple[PrivacyCharge, ...], delta: float) -> float:
    """Return the bound of the PRV accountant (Gopi et al. 2021), or else that of Rényi DP."""
    from opacus.accountants import PRVAccountant, RDPAccountant  # noqa: PLC0415 - slow to import

    rdp_accountant = RDPAccountant()
    prv_accountant = PRVAccountant()
    rdp_accountant.history = prv_accountant.history = list(charges)
    # Opacus warns about its range of Rényi orders, and about log(0) for a sample rate of 1.
    with warnings.catch_warnings(action="ignore"):
        epsilon = float(rdp_accountant.get_epsilon(delta))
        if epsilon < _MAX_PRV_EPSILON:
            with suppress(ValueError, RuntimeError):  # Its discretization is too imprecise.
                epsilon = min(epsilon, float(prv_accountant.get_epsilon(delta)))
    return max(epsilon, 0.0)


def _find_smallest(is_sufficient: Callable[[float], bool], relative_tolerance: float) -> float:
    """Bisect a monotonic predicate on the positive numbers. The result always satisfies it."""
    lower = 0.0
    upper = 1.0
    while not is_sufficient(upper):
        lower = upper
        upper *= 2
    while upper - lower > relative_tolerance * upper:
        middle = (lower + upper) / 2
        if is_sufficient(middle):
            upper = middle
        else:
            lower = middle
    return upper
