"""Dividing a span into calendar periods of a time zone. Times are minutes since the Unix epoch."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from enum import StrEnum
from itertools import pairwise

from fedmask_client.storage.counts import MINUTES_PER_DAY, SECONDS_PER_MINUTE, to_minute

_MAX_AUTOMATIC_PERIODS = 72
_OFFSET_GRANULARITY_MINUTES = 15


class Step(StrEnum):
    """The length of a period. A week starts on Monday."""

    FIVE_MINUTES = "5min"
    HOUR = "hour"
    DAY = "day"
    WEEK = "week"
    MONTH = "month"
    YEAR = "year"

    @property
    def nominal_minutes(self) -> int:
        """The usual length, which daylight saving time and the calendar can change."""
        return _NOMINAL_MINUTES[self]


_NOMINAL_MINUTES = {
    Step.FIVE_MINUTES: 5,
    Step.HOUR: 60,
    Step.DAY: MINUTES_PER_DAY,
    Step.WEEK: 7 * MINUTES_PER_DAY,
    Step.MONTH: 30 * MINUTES_PER_DAY,
    Step.YEAR: 365 * MINUTES_PER_DAY,
}


def choose_step(minutes: range) -> Step:
    """Return the shortest step at which a chart of `minutes` is readable."""
    min_length = len(minutes) / _MAX_AUTOMATIC_PERIODS
    return next((step for step in Step if step.nominal_minutes >= min_length), Step.YEAR)


def to_local_time(minute: int, timezone: tzinfo | None) -> datetime:
    """Return the start of `minute` in `timezone`, or for None in this machine's zone."""
    return datetime.fromtimestamp(minute * SECONDS_PER_MINUTE, UTC).astimezone(timezone)


def split_into_periods(minutes: range, step: Step, timezone: tzinfo | None) -> list[range]:
    """Partition `minutes` at each local start of `step`. The outer periods may be partial."""
    starts = {start for start in _generate_starts(minutes, step, timezone) if start in minutes}
    boundaries = sorted({minutes.start, *starts, minutes.stop})
    return [range(start, stop) for start, stop in pairwise(boundaries)]


def _generate_starts(minutes: range, step: Step, timezone: tzinfo | None) -> Iterator[int]:
    if step in (Step.FIVE_MINUTES, Step.HOUR):
        # Stepping in UTC keeps a repeated hour apart from its first occurrence.
        stride = min(step.nominal_minutes, _OFFSET_GRANULARITY_MINUTES)
        for minute in range(minutes.start - minutes.start % stride, minutes.stop, stride):
            if to_local_time(minute, timezone).minute % step.nominal_minutes == 0:
                yield minute
        return
    day = to_local_time(minutes.start, timezone).date()
    last_day = to_local_time(minutes.stop, timezone).date()
    while day <= last_day:
        if _is_first_day(day, step):
            yield to_minute(datetime.combine(day, time.min, timezone).timestamp())
        day += timedelta(days=1)


def _is_first_day(day: date, step: Step) -> bool:
    match step:
        case Step.WEEK:
            return day.weekday() == 0
        case Step.MONTH:
            return day.day == 1
        case Step.YEAR:
            return day.day == day.month == 1
        case _:
            return True
