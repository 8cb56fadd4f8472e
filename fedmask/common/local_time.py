"""Parsing the times that users give in local time."""

from contextlib import suppress
from datetime import date, datetime, time, timedelta, tzinfo

from fedmask.common.errors import ConfigError


def parse_local_time(
    option: str, text: str, *, end_of_day: bool, timezone: tzinfo | None = None
) -> float:
    """Convert an ISO date or time to Unix time. A date means the start of that day, or its end.

    Without an offset, `text` is in `timezone`, by default this machine's. An error names `option`.
    """
    with suppress(ValueError, OverflowError):
        day = date.fromisoformat(text)
        if end_of_day:
            day += timedelta(days=1)
        return datetime.combine(day, time.min, timezone).timestamp()
    try:
        instant = datetime.fromisoformat(text)
        return instant.replace(tzinfo=instant.tzinfo or timezone).timestamp()
    except (ValueError, OverflowError):
        raise ConfigError(f"{option} {text}: write it as 2027-01-31 or 2027-01-31T14:30") from None
