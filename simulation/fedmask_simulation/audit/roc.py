"""ROC curves of membership scores, and the ceiling that a privacy guarantee places on them."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import beta

from fedmask.common.arrays import BoolArray, FloatArray
from fedmask_client.privacy.accountant import compute_epsilon
from fedmask_client.storage.ledger_file import PrivacyCharge

LOW_FALSE_POSITIVE_RATE = 0.01

_CEILING_RATES = np.union1d(np.linspace(0, 1, 1001), np.geomspace(1e-6, 1, 601))
_MAX_EXPONENT = 700  # `math.exp` overflows above it.
_TEST_COUNT = 3  # the AUC, and the two rates at one threshold


class RocCurve(NamedTuple):
    """The non-decreasing rates of an attack at each of its thresholds, from (0, 0) to (1, 1)."""

    false_positive_rates: FloatArray
    true_positive_rates: FloatArray

    @classmethod
    def from_scores(cls, scores: FloatArray, is_member: BoolArray) -> Self:
        """Measure an attack that guesses "member" for high `scores`. Ties share a threshold."""
        _, threshold_indices = np.unique(-scores.ravel(), return_inverse=True)
        rates = []
        for is_counted in (~is_member.ravel(), is_member.ravel()):
            counts = np.bincount(threshold_indices, weights=is_counted).cumsum()
            rates.append(np.append(0, counts / counts[-1]))
        return cls(*rates)

    @classmethod
    def from_charges(cls, charges: Sequence[PrivacyCharge], delta: float) -> Self:
        """Return the curve that no attack can exceed. With no charges, that is chance.

        It is the lower of two ceilings: that of (epsilon, `delta`)-DP (Kairouz et al. 2015), and
        that of Gaussian DP (Dong et al. 2022), which is exact without subsampling.
        """
        rates = _CEILING_RATES
        mu = math.sqrt(sum(charge.steps / charge.noise_multiplier**2 for charge in charges))
        factor = math.exp(min(compute_epsilon(charges, delta=delta), _MAX_EXPONENT))
        ceilings = (
            ndtr(ndtri(rates) + mu),
            factor * rates + delta,
            1 - (1 - rates - delta) / factor,
        )
        return cls(rates, np.min(ceilings, axis=0))

    def compute_auc(self) -> float:
        """Return the area under the curve."""
        return float(np.trapezoid(self.true_positive_rates, self.false_positive_rates))

    def get_true_positive_rate(self, false_positive_rate: float) -> float:
        """Return the highest rate at `false_positive_rate`, interpolated between thresholds."""
        return float(np.interp(false_positive_rate, *self))


def is_above_ceiling(
    curve: RocCurve, ceiling: RocCurve, is_member: BoolArray, significance: float
) -> bool:
    """Test whether the AUC, or the rate at few false positives, is significantly too high."""
    level = significance / _TEST_COUNT
    member_count = int(is_member.sum())
    non_member_count = is_member.size - member_count

    max_auc = ceiling.compute_auc()
    # The variance of an AUC is at most this for any scores (Birnbaum and Klose 1957).
    max_auc_variance = max_auc * (1 - max_auc) / min(member_count, non_member_count)
    if curve.compute_auc() > max_auc - ndtri(level) * math.sqrt(max_auc_variance):
        return True

    # Clopper-Pearson limits
    false_count = math.ceil(LOW_FALSE_POSITIVE_RATE * non_member_count)
    true_count = math.floor(curve.get_true_positive_rate(LOW_FALSE_POSITIVE_RATE) * member_count)
    max_false_rate = beta.isf(level, false_count + 1, non_member_count - false_count)
    min_true_rate = beta.ppf(level, true_count, member_count - true_count + 1) if true_count else 0
    return bool(min_true_rate > ceiling.get_true_positive_rate(max_false_rate))
