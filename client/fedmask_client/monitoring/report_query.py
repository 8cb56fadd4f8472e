"""What a report covers: validating the options of the command and of the page."""

import math
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from fedmask.common.errors import ConfigError
from fedmask.common.local_time import parse_local_time
from fedmask.common.schedule import load_timezone
from fedmask_client.monitoring.periods import Step, choose_step
from fedmask_client.storage.counts import SECONDS_PER_MINUTE, to_minute
from fedmask_client.storage.directory import SiteDirectory

MAX_PERIODS = 10_000
MAX_ROWS = 50_000

_MAX_YEAR = 2200
_MAX_MINUTE = to_minute(datetime(_MAX_YEAR, 1, 1, tzinfo=UTC).timestamp())


@dataclass(frozen=True, kw_only=True)
class ReportQuery:
    """A validated selection.

    Attributes:
        minutes: The span, in minutes since the Unix epoch.
        step: The length of its periods.
        timezone: The zone of the periods; None for this machine's.
        camera: The only camera to include; None for the whole site.
        cameras: The sorted names of the site's cameras, including removed ones with counts.
    """

    minutes: range
    step: Step
    timezone: ZoneInfo | None
    camera: str | None
    cameras: list[str]


def get_recent_minutes(minute_count: int, now: float) -> range:
    """Return the last `minute_count` minutes, of which the latest contains the Unix time `now`."""
    stop = to_minute(now) + 1
    return range(max(stop - minute_count, 0), stop)


def parse_report_query(
    directory: SiteDirectory,
    *,
    since: str | None = None,
    until: str | None = None,
    last_minutes: int | None = None,
    camera: str | None = None,
    step: str | None = None,
    timezone: str | None = None,
) -> ReportQuery:
    """Validate a report's options, or raise `ConfigError`.

    The span is the `last_minutes`, or else from `since` (by default the first count) to `until`
    (by default now). Those are ISO dates or times in `timezone`, and a date includes its whole day.
    """
    try:
        zone = load_timezone(timezone) if timezone else None
    except ValueError as error:
        raise ConfigError(str(error)) from None
    configured = {summary.name for summary in directory.cameras.list_summaries()}
    cameras = sorted(configured.union(directory.counts.list_cameras()))
    if camera is not None and camera not in cameras:
        raise ConfigError(f"there is no camera '{camera}'", f"this site has {cameras}")
    if last_minutes:
        minutes = get_recent_minutes(last_minutes, time.time())
    else:
        minutes = _parse_span(directory, since, until, zone)
    parsed_step = _parse_step(step) if step else choose_step(minutes)
    _check_size(minutes, parsed_step, 1 if camera else len(cameras) + 1)
    return ReportQuery(
        minutes=minutes, step=parsed_step, timezone=zone, camera=camera, cameras=cameras
    )


def _parse_span(
    directory: SiteDirectory, since: str | None, until: str | None, zone: ZoneInfo | None
) -> range:
    stop = to_minute(time.time()) + 1
    if until:
        end_time = parse_local_time("until", until, end_of_day=True, timezone=zone)
        stop = math.ceil(end_time / SECONDS_PER_MINUTE)
    start = min([*directory.counts.get_counted_minutes()[:1], stop - 1])
    if since:
        start = to_minute(parse_local_time("since", since, end_of_day=False, timezone=zone))
    if start >= stop:
        raise ConfigError(f"the start {since} is not before the end ({until or 'now'})")
    if start < 0 or stop > _MAX_MINUTE:
        raise ConfigError(f"the span must be after 1970-01-01 and before {_MAX_YEAR}")
    return range(start, stop)


def _parse_step(text: str) -> Step:
    try:
        return Step(text)
    except ValueError:
        raise ConfigError(f"unknown step {text!r}", f"use one of {', '.join(Step)}") from None


def _check_size(minutes: range, step: Step, rows_per_period: int) -> None:
    max_periods = min(MAX_PERIODS, MAX_ROWS // rows_per_period)
    period_count = len(minutes) // step.nominal_minutes
    if period_count > max_periods:
        raise ConfigError(
            f"the report would have {period_count:,} periods, and the limit is {max_periods:,}",
            "choose a longer step, a shorter span or one camera",
        )
