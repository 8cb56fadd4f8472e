from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from fedmask_client.monitoring.periods import Step, choose_step, split_into_periods


@pytest.mark.parametrize(
    ("zone_name", "since", "until", "step", "expected_hours"),
    [
        ("Europe/Berlin", "2027-03-27", "2027-03-30", "day", [24, 23, 24]),
        ("Europe/Berlin", "2027-10-31T01:00", "2027-10-31T04:00", "hour", [1, 1, 1, 1]),
        ("Europe/Berlin", "2027-02-28", "2027-04-02", "month", [24, 31 * 24 - 1, 24]),
        ("Asia/Kolkata", "2027-01-01T09:30", "2027-01-01T11:15", "hour", [0.5, 1, 0.25]),
        ("Asia/Kathmandu", "2027-01-02", "2027-01-12", "week", [48, 168, 24]),
        ("Australia/Lord_Howe", "2027-10-02", "2027-10-04", "day", [24, 23.5]),
        ("America/Santiago", "2026-09-05", "2026-09-07", "day", [24, 23]),  # no midnight
        ("America/Havana", "2026-10-31", "2026-11-02", "day", [24, 25]),  # two midnights
        ("Pacific/Apia", "2011-12-29", "2012-01-01", "day", [24, 24]),  # a skipped day
        ("America/St_Johns", "2026-12-31", "2027-01-02", "year", [24, 24]),
    ],
)
def test_periods_follow_the_wall_clock(zone_name, since, until, step, expected_hours):
    zone = ZoneInfo(zone_name)
    start, stop = (
        int(datetime.fromisoformat(text).replace(tzinfo=zone).timestamp()) // 60
        for text in (since, until)
    )
    periods = split_into_periods(range(start, stop), Step(step), zone)
    assert [len(period) / 60 for period in periods] == expected_hours


def test_automatic_step():
    steps = [choose_step(range(60 * hours)) for hours in (1, 24, 720, 8760, 30_000, 10**6)]
    assert steps == list(Step)
