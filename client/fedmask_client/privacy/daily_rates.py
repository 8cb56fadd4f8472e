"""One day's mask rates under differential privacy."""

import math
from collections.abc import Sequence

import numpy as np

from fedmask.federation.fleet import DailySum
from fedmask_client.privacy.sampling import sample_normal

_MIN_STANDARD_DEVIATIONS = 3


def privatize_counts(label_counts: Sequence[int], noise_multiplier: float) -> DailySum | None:
    """Apply the Gaussian mechanism to a day's counts by `Label` value, and convert them to rates.

    A track adds 1 to one count, so the L2 sensitivity is 1. The rest is post-processing.

    Returns:
        None if noise alone could explain the total. Such a site has no rate, so it would not hide
        its peers' rates in a sum.
    """
    label_count = len(label_counts)
    noised_counts = np.array(label_counts) + noise_multiplier * sample_normal(label_count)
    people = float(noised_counts.sum())
    people_variance = label_count * noise_multiplier**2
    if people < _MIN_STANDARD_DEVIATIONS * math.sqrt(people_variance):
        return None
    no_mask_rate, mask_rate, incorrect_rate = (noised_counts / people).tolist()
    return DailySum(
        site_count=1,
        people=people,
        people_variance=people_variance,
        no_mask_rate=no_mask_rate,
        mask_rate=mask_rate,
        incorrect_rate=incorrect_rate,
        # This is the variance at a rate of 1. The exact one would reveal the smallest site's rate.
        rate_variance=(label_count - 1) * (noise_multiplier / people) ** 2,
    )
