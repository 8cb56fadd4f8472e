from datetime import datetime

import pytest

from fedmask.common.schedule import WeeklySchedule

parse_time = datetime.fromisoformat


@pytest.mark.parametrize(
    ("text", "time", "expected"),
    [
        ("mon-fri 22:00-06:00", "2027-01-04 21:59Z", False),  # a Monday
        ("mon-fri 22:00-06:00", "2027-01-04 22:00Z", True),
        ("mon-fri 22:00-06:00", "2027-01-04 03:00Z", False),
        ("mon-fri 22:00-06:00", "2027-01-09 05:59Z", True),
        ("mon-fri 22:00-06:00", "2027-01-09 06:00Z", False),
        ("sun 22:00-6:00", "2027-01-04 03:00Z", True),
        ("fri-mon", "2027-01-04 23:59Z", True),
        ("fri-mon", "2027-01-05 00:00Z", False),
        ("18:00-24:00", "2027-01-06 23:59Z", True),
        ("18:00-00:00", "2027-01-06 00:00Z", False),
        ("'01:00 - 02:00;  Saturday, Sun;'", "2027-01-10 12:00Z", True),
    ],
)
def test_windows(text, time, expected):
    assert WeeklySchedule.parse(text, "UTC").is_open(parse_time(time)) is expected


@pytest.mark.parametrize(
    ("text", "time", "expected"),
    [
        ("22:00-06:00", "2027-01-04 12:00:30Z", "2027-01-04 22:00+01:00"),
        ("22:00-06:00", "2027-03-28 12:00Z", "2027-03-28 22:00+02:00"),
        # On March 28, clocks skip from 02:00 to 03:00.
        ("02:30-04:00", "2027-03-27 12:00Z", "2027-03-28 03:00+02:00"),
        ("sun 02:00-03:00", "2027-03-27 12:00Z", "2027-04-04 02:00+02:00"),
        # On October 31, they repeat that hour.
        ("02:00-02:30", "2027-10-31 00:45Z", "2027-10-31 02:00+01:00"),
    ],
)
def test_next_start_follows_daylight_saving_time(text, time, expected):
    start = WeeklySchedule.parse(text, "Europe/Berlin").find_next_start(parse_time(time))
    assert start.isoformat() == parse_time(expected).isoformat()


@pytest.mark.parametrize(
    "text",
    ["", ";", "22-6", "22:00", "25:00-26:00", "08:00-08:00", "24:00-00:00", "mon-", "mo", "a,,b"],
)
def test_invalid_schedule_is_rejected_with_an_example(text):
    with pytest.raises(ValueError, match=r"\d\d:\d\d"):
        WeeklySchedule.parse(text)


@pytest.mark.parametrize("name", ["Berlin", "Europe", "../etc", "/"])
def test_unknown_time_zone_is_rejected(name):
    with pytest.raises(ValueError, match="unknown time zone"):
        WeeklySchedule.parse("mon", name)
