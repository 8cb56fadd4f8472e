"""What a site adds to its group's sum of daily mask rates.

A site sends its rates, not its count for each label. A sum of such counts would be close to the
largest site's rate, which noise at the scale of one person does not hide.
"""

import secrets
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

import numpy as np

from fedmask.federation.fixed_point import decode_fixed_point, encode_fixed_point
from fedmask.federation.vectors import QuantizedVector

MIN_GROUP_SIZE = 3
MAX_GROUP_SIZE = 100
MAX_PENDING_DAYS = 30
"""The number of completed days that a site can still release."""


class DailySum(NamedTuple):
    """One site's noised values of one day, or their sum over `site_count` sites.

    Attributes:
        people: The number of classified tracks.
        people_variance: The variance of the noise in `people`.
        rate_variance: A bound on the variance of the noise in each of the three rates.
    """

    site_count: float
    people: float
    people_variance: float
    no_mask_rate: float
    mask_rate: float
    incorrect_rate: float
    rate_variance: float


_FIELD_COUNT = len(DailySum._fields)
# The fixed-point step is too coarse for unscaled rates.
_SCALES = np.array(DailySum(1, 1, 1, 2**12, 2**12, 2**12, 2**30))


def encode_daily_sums(daily_sums: Sequence[DailySum | None]) -> QuantizedVector:
    """Convert to one segment for each day.

    None withholds a day. Its segment is uniformly random, and so is the group's sum, which then
    reveals neither the other sites' values nor which site withheld it.
    """
    return [
        np.array([secrets.randbits(64) for _ in range(_FIELD_COUNT)], "<u8")
        if daily_sum is None
        else encode_fixed_point(np.array(daily_sum) * _SCALES)[0]
        for daily_sum in daily_sums
    ]


def create_accumulator(day_count: int) -> QuantizedVector:
    """Return zeros with the layout of `encode_daily_sums`."""
    return [np.zeros(_FIELD_COUNT, "<u8") for _ in range(day_count)]


def decode_daily_sums(total: QuantizedVector, site_count: int) -> list[DailySum | None]:
    """Decode the sum over `site_count` sites. A day that is withheld or invalid gives None."""
    daily_sums = [
        DailySum(*(decode_fixed_point([segment]) / _SCALES).tolist()) for segment in total
    ]
    return [
        daily_sum
        if daily_sum.site_count == site_count
        and min(daily_sum.people, daily_sum.people_variance, daily_sum.rate_variance) >= 0
        else None
        for daily_sum in daily_sums
    ]


def list_releasable_days(now: float) -> list[date]:
    """Return the `MAX_PENDING_DAYS` UTC days that ended last before the Unix time `now`."""
    today = datetime.fromtimestamp(now, UTC).date()
    return [today - timedelta(days=age) for age in range(MAX_PENDING_DAYS, 0, -1)]
