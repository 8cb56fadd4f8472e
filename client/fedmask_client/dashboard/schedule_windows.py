"""Converting a weekly schedule to the rows of the page's editor, which never parses its text."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from fedmask.common.schedule import WeeklySchedule

_MINUTES_PER_DAY = 24 * 60
_MINUTES_PER_WEEK = 7 * _MINUTES_PER_DAY


@dataclass(frozen=True)
class ScheduleWindow:
    """A time range that starts on each of `days`, where 0 is Monday.

    `start` and `end` are `HH:MM`. An `end` that is not after `start` is on the next day.
    """

    days: list[int]
    start: str
    end: str


def list_schedule_windows(schedule: WeeklySchedule) -> list[ScheduleWindow]:
    """Return windows that cover exactly the open minutes of `schedule`."""
    days_by_times = defaultdict(list)
    for start, end in _find_ranges(schedule.open_minutes):
        days_by_times[_format_time(start), _format_time(end)].append(start // _MINUTES_PER_DAY)
    return [ScheduleWindow(days, start, end) for (start, end), days in days_by_times.items()]


def _find_ranges(open_minutes: frozenset[int]) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each run of minutes. Runs of a day or more split at midnight."""
    starts = sorted(
        minute for minute in open_minutes if (minute - 1) % _MINUTES_PER_WEEK not in open_minutes
    )
    for start in starts or [0]:  # A schedule that is always open has no start.
        end = start
        while end % _MINUTES_PER_WEEK in open_minutes and end - start < _MINUTES_PER_WEEK:
            end += 1
        if end - start < _MINUTES_PER_DAY:
            yield start, end
            continue
        for midnight in range(start - start % _MINUTES_PER_DAY, end, _MINUTES_PER_DAY):
            yield max(start, midnight) % _MINUTES_PER_WEEK, min(end, midnight + _MINUTES_PER_DAY)


def _format_time(minute: int) -> str:
    hours, minutes = divmod(minute % _MINUTES_PER_DAY, 60)
    return f"{hours:02}:{minutes:02}"
