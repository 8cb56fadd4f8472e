"""The encoding of daily sums, and the days that a site can release."""

from datetime import UTC, date, datetime

import pytest

from fedmask.federation.fleet import (
    DailySum,
    create_accumulator,
    decode_daily_sums,
    encode_daily_sums,
    list_releasable_days,
)
from fedmask.federation.vectors import add_serialized, serialize_vector

SITE_SUM = DailySum(1, 123_456.7, 41.8, 0.12345, 0.9, -0.02345, 1.8e-9)


def sum_sites(*sites):
    total = create_accumulator(len(sites[0]))
    for daily_sums in sites:
        add_serialized(total, serialize_vector(encode_daily_sums(daily_sums)))
    return total


def test_withheld_day_hides_every_value_of_the_peers_on_that_day_only():
    sites = [[SITE_SUM, SITE_SUM], [SITE_SUM, SITE_SUM], [None, SITE_SUM]]
    total = sum_sites(*sites)
    withheld, complete = decode_daily_sums(total, 3)
    assert withheld is None
    assert complete == pytest.approx([3 * value for value in SITE_SUM], rel=1e-3)
    assert (total[0] != sum_sites(*sites)[0]).all()


@pytest.mark.parametrize("field", ["site_count", "people", "people_variance", "rate_variance"])
def test_impossible_sum_is_discarded(field):
    total = sum_sites([SITE_SUM], [SITE_SUM], [SITE_SUM._replace(**{field: -1e6})])
    assert decode_daily_sums(total, 3) == [None]


def test_day_is_releasable_from_midnight_utc():
    midnight = datetime(2027, 3, 1, tzinfo=UTC).timestamp()
    assert list_releasable_days(midnight - 1)[-1] == date(2027, 2, 27)
    days = list_releasable_days(midnight)
    assert (days[0], days[-1], len(days)) == (date(2027, 1, 30), date(2027, 2, 28), 30)
