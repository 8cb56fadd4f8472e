"""Weekly windows of time, in which a server starts rounds or a camera counts."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Annotated, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, Field

_DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_INDICES = {
    name: index for index, day_name in enumerate(_DAY_NAMES) for name in (day_name, day_name[:3])
}
_MINUTES_PER_DAY = 24 * 60
_MINUTES_PER_WEEK = len(_DAY_NAMES) * _MINUTES_PER_DAY
_MAX_TEXT_LENGTH = 2000
_WINDOW_PATTERN = re.compile(
    r"(?P<days>[a-z][a-z,-]*)? ?(?:(?P<start>\d\d?:[0-5]\d)-(?P<end>\d\d?:[0-5]\d))?", re.ASCII
)
_EXAMPLE = "expected days, times or both, as in 'mon-fri 22:00-06:00; sat,sun'"


@dataclass(frozen=True)
class WeeklySchedule:
    """Weekly windows of wall-clock time, which therefore follow daylight saving time.

    Attributes:
        open_minutes: The minutes since Monday 00:00 that are in a window; at least one.
        timezone: The zone of the wall clock, or None for this machine's.
    """

    open_minutes: frozenset[int]
    timezone: ZoneInfo | None

    @classmethod
    def parse(cls, text: str, timezone_name: str | None = None) -> Self:
        """Parse windows such as `mon-fri 22:00-06:00; sat,sun`, or raise `ValueError`.

        A window that ends before it starts continues into the next day.
        """
        windows = [window for window in text.strip("'\"").split(";") if window.strip()]
        if not windows:
            raise ValueError(f"there is no window; {_EXAMPLE}")
        open_minutes = frozenset().union(*map(_parse_window, windows))
        return cls(open_minutes, load_timezone(timezone_name) if timezone_name else None)

    def is_open(self, instant: datetime) -> bool:
        """Return whether the timezone-aware `instant` is in a window."""
        local = instant.astimezone(self.timezone)
        minute = local.weekday() * _MINUTES_PER_DAY + local.hour * 60 + local.minute
        return minute in self.open_minutes

    def find_next_start(self, instant: datetime) -> datetime:
        """Return the first open minute from that of `instant` on, in the schedule's zone."""
        # Steps in UTC omit the wall-clock times that a change to daylight saving time skips.
        start = instant.astimezone(UTC).replace(second=0, microsecond=0)
        minutes = (start + timedelta(minutes=offset) for offset in count())
        return next(filter(self.is_open, minutes)).astimezone(self.timezone)


def load_timezone(name: str) -> ZoneInfo:
    """Return the IANA time zone `name`, or raise `ValueError`."""
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(
            f"unknown time zone {name!r}; expected an IANA name, such as Europe/Berlin or UTC"
        ) from None


def _validate_schedule(text: str) -> str:
    WeeklySchedule.parse(text)
    return text


def _validate_timezone(name: str) -> str:
    load_timezone(name)
    return name


ScheduleText = Annotated[
    str, Field(max_length=_MAX_TEXT_LENGTH), AfterValidator(_validate_schedule)
]
TimezoneName = Annotated[str, AfterValidator(_validate_timezone)]


def _parse_window(text: str) -> set[int]:
    """Return the minutes of the week that one window covers."""
    normalized = " ".join(text.lower().replace("\N{EN DASH}", "-").split())
    match = _WINDOW_PATTERN.fullmatch(re.sub(r" ?([,-]) ?", r"\1", normalized))
    if match is None:
        raise ValueError(f"invalid window {text.strip()!r}; {_EXAMPLE}")
    start = _parse_time(match["start"] or "00:00")
    end = _parse_time(match["end"] or "24:00")
    duration = end - start if end >= start else end - start + _MINUTES_PER_DAY
    if not duration:
        raise ValueError(f"the window {text.strip()!r} is empty; a whole day is 00:00-24:00")
    return {
        (day * _MINUTES_PER_DAY + start + offset) % _MINUTES_PER_WEEK
        for days in (match["days"] or "mon-sun").split(",")
        for day in _parse_day_range(days)
        for offset in range(duration)
    }


def _parse_day_range(text: str) -> list[int]:
    """Return the weekday indices of a day, or of a range such as `fri-mon`."""
    first_name, separator, last_name = text.partition("-")
    first = _DAY_INDICES.get(first_name)
    last = _DAY_INDICES.get(last_name) if separator else first
    if first is None or last is None:
        raise ValueError(f"invalid days {text!r}; {_EXAMPLE}")
    day_count = (last - first) % len(_DAY_NAMES) + 1
    return [(first + offset) % len(_DAY_NAMES) for offset in range(day_count)]


def _parse_time(text: str) -> int:
    """Return the minutes since midnight."""
    hours, minutes = map(int, text.split(":"))
    if hours * 60 + minutes > _MINUTES_PER_DAY:
        raise ValueError(f"invalid time {text!r}; expected 00:00 to 24:00")
    return hours * 60 + minutes
