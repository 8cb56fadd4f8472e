"""The uncertainty of an accuracy, and of the difference between two models on the same examples."""

import math
from typing import NamedTuple

Z_95 = 1.96
"""The half-width of a two-sided 95% interval, in standard errors."""


class Interval(NamedTuple):
    """The bounds of a confidence interval."""

    low: float
    high: float


class PairedDifference(NamedTuple):
    """A candidate's accuracy minus a baseline's, with its standard error."""

    mean: float
    standard_error: float


def compute_wilson_interval(successes: float, trials: float, noise_variance: float = 0) -> Interval:
    """Return the 95% score interval of a proportion (Wilson 1927).

    `noise_variance` is that of the privacy noise in the successes, and independently in the
    failures. It widens the interval. With no trials, the interval is from 0 to 1.
    """
    if trials <= 0:
        return Interval(0, 1)
    proportion = min(max(successes / trials, 0), 1)
    pseudo_trials = Z_95**2
    center = (proportion * trials + pseudo_trials / 2) / (trials + pseudo_trials)
    sampling_variance = trials * proportion * (1 - proportion) + pseudo_trials / 4
    sampling_error = math.sqrt(sampling_variance) / (trials + pseudo_trials)
    noise_error = math.sqrt(noise_variance * (proportion**2 + (1 - proportion) ** 2)) / trials
    half_width = Z_95 * math.hypot(sampling_error, noise_error)
    return Interval(max(center - half_width, 0), min(center + half_width, 1))


def compute_paired_difference(
    *, improved: float, regressed: float, trials: float, noise_variance: float = 0
) -> PairedDifference:
    """Compare two models by their discordant examples, as in McNemar's test. `trials` is positive.

    `noise_variance` is that of the privacy noise in each of `improved` and `regressed`.
    """
    variance = max(improved + regressed, 0) + 2 * noise_variance
    return PairedDifference((improved - regressed) / trials, math.sqrt(variance) / trials)
