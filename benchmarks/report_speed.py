"""The CPU time of reports, on years of generated counts with a review session every day.

python -m benchmarks.report_speed OUT
"""

import resource
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import typer

from fedmask_client.monitoring.csv_export import encode_report_csv, stream_counts_csv
from fedmask_client.monitoring.periods import Step
from fedmask_client.monitoring.report_query import parse_report_query
from fedmask_client.monitoring.reports import build_report, estimate_recent_rates
from fedmask_client.storage.counts import MINUTES_PER_DAY, rebuild_rollups, to_minute
from fedmask_client.storage.directory import SiteDirectory
from tests.helpers.deployment import set_state_home

_LABELS_PER_DAY = 100
_TIMEZONE = "Australia/Adelaide"  # It has a half-hour offset and daylight saving time.
_DAYS_PER_YEAR = 365

# Reports read rollups of 15 minutes and more, so one row in each makes them as slow as they get.
_INSERT_COUNTS = """
    WITH RECURSIVE
        minutes(minute) AS (
            SELECT :start UNION ALL SELECT minute + 15 FROM minutes WHERE minute + 15 < :stop
        ),
        cameras(number) AS (
            SELECT 10 UNION ALL SELECT number + 1 FROM cameras WHERE number + 1 < 10 + :cameras
        )
    INSERT INTO counts
    SELECT minute, 'camera-' || number, 'model', 1,
        abs(random()) % (3 + number % 5), 8 + abs(random()) % 10, abs(random()) % 2, 0
    FROM minutes CROSS JOIN cameras
"""
_INSERT_SAMPLE = """
    WITH RECURSIVE draws(number, minute, is_mask) AS (
        SELECT 0, :start, 1 UNION ALL
        SELECT number + 1, :start + (number + 1) * 1440 / :labels / 15 * 15, random() % 5 != 0
        FROM draws WHERE number + 1 < (:stop - :start) / 1440 * :labels
    )
    INSERT INTO rate_sample
    SELECT NULL, -number, 'camera-' || (10 + abs(random()) % :cameras), 'model', minute,
        60 * minute, iif(is_mask, 'mask', 'no_mask'),
        iif(is_mask != (random() % 20 = 0), 'mask', 'no_mask'), 1, :start,
        :start + (number / :labels + 1) * 1440 - 1
    FROM draws
"""


def populate_site(site: SiteDirectory, camera_count: int, day_count: int) -> None:
    """Generate counts up to now, and labels up to half a day ago."""
    stop = to_minute(time.time())
    start = stop - day_count * MINUTES_PER_DAY - MINUTES_PER_DAY // 2
    parameters = {"start": start, "stop": stop, "cameras": camera_count, "labels": _LABELS_PER_DAY}
    with site.database.open_transaction() as connection:
        connection.execute(_INSERT_COUNTS, parameters)
        connection.execute(_INSERT_SAMPLE, parameters)
        rebuild_rollups(connection, None, start, stop)


def _measure(title: str, function: Callable[[], object]) -> None:
    start_time = time.process_time()
    function()
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{title:<44}{time.process_time() - start_time:7.2f} s, peak {peak_mib:.0f} MiB")


def main(output_directory: Path, cameras: int = 64, years: int = 3) -> None:
    """Fill a site, unless it exists, and time its reports."""
    set_state_home(output_directory)
    site_path = output_directory / "site"
    if not SiteDirectory.exists(site_path):
        populate_site(SiteDirectory.create(site_path), cameras, years * _DAYS_PER_YEAR)
    site = SiteDirectory(site_path)

    def create_report(day_count: int, step: Step | None = None, camera: str | None = None) -> None:
        query = parse_report_query(
            site,
            last_minutes=day_count * MINUTES_PER_DAY,
            step=step,
            camera=camera,
            timezone=_TIMEZONE,
        )
        encode_report_csv(build_report(site, query, with_camera_periods=step is not None))

    _measure("one check for alerts", partial(estimate_recent_rates, site, 15, time.time()))
    all_days = years * _DAYS_PER_YEAR
    for day_count in (1, 30, _DAYS_PER_YEAR, all_days):
        _measure(f"the page, {day_count} days", partial(create_report, day_count))
    _measure(f"one camera, {all_days} days", partial(create_report, all_days, camera="camera-10"))
    for day_count, step in [(30, Step.DAY), (all_days, Step.MONTH)]:
        title = f"CSV by camera and {step}, {day_count} days"
        _measure(title, partial(create_report, day_count, step))
    _measure("all hourly counts", lambda: sum(map(len, stream_counts_csv(site.counts, 0, 60))))


if __name__ == "__main__":
    typer.run(main)
