"""The fleet's daily mask rates as a report, as CSV and as Prometheus metrics."""

import csv
import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from itertools import groupby
from typing import Annotated

from prometheus_client.core import GaugeMetricFamily, Metric
from pydantic import Field

from fedmask.evaluation.intervals import Z_95, Interval
from fedmask.federation.fleet import MAX_PENDING_DAYS, DailySum
from fedmask_server.storage.directory import ServerDirectory
from fedmask_server.storage.fleet import FleetRepository

_ESTIMATE_DESCRIPTIONS = {
    "people": "People classified at all sites",
    "mask_rate": "The sites' mean fraction of people with a mask",
    "no_mask_rate": "The sites' mean fraction of people without a mask",
    "incorrect_rate": "The sites' mean fraction of people with an incorrectly worn mask",
}
_RATE_DECIMALS = 4


@dataclass(frozen=True, kw_only=True)
class FleetDay:
    """One UTC day. Each site has the same weight in a rate.

    The 95% intervals allow for the privacy noise, not for the classifier's errors.
    """

    day: date
    site_count: Annotated[int, Field(serialization_alias="sites")]
    people: int
    people_interval: tuple[int, int]
    mask_rate: float
    mask_rate_interval: Interval
    no_mask_rate: float
    no_mask_rate_interval: Interval
    incorrect_rate: float
    incorrect_rate_interval: Interval

    def list_estimates(self) -> list[tuple[float, float, float]]:
        """Return each value with its lower and upper bound, in the order of the fields."""
        return [
            (getattr(self, name), *getattr(self, f"{name}_interval"))
            for name in _ESTIMATE_DESCRIPTIONS
        ]


@dataclass(frozen=True)
class FleetReport:
    """The days that have a sum, oldest first, and why groups are missing from the latest."""

    days: list[FleetDay]
    problems: list[str]


def get_fleet_report(directory: ServerDirectory, max_days: int) -> FleetReport:
    """Combine the groups' sums of the latest `max_days` collected days."""
    repository = FleetRepository(directory.database)
    group_sums = repository.list_sums(max_days)
    days = []
    for day, day_sums in groupby(group_sums, lambda group_sum: group_sum.day):
        if daily_sums := [group_sum.daily_sum for group_sum in day_sums if group_sum.daily_sum]:
            days.append(_estimate_day(day, daily_sums))
    withheld = [
        f"{', '.join(site_names)}: no rates for {day}, because one of them counted too few people"
        for day, site_names, daily_sum in group_sums
        if daily_sum is None and day == group_sums[-1].day
    ]
    return FleetReport(days, repository.list_problems() + withheld)


def format_fleet_csv(report: FleetReport) -> str:
    """Format a header, and one row for each day."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    suffixes = ("", "_low", "_high")
    writer.writerow(
        ["day", "sites", *(name + suffix for name in _ESTIMATE_DESCRIPTIONS for suffix in suffixes)]
    )
    for fleet_day in report.days:
        values = [value for estimate in fleet_day.list_estimates() for value in estimate]
        writer.writerow([fleet_day.day, fleet_day.site_count, *values])
    return buffer.getvalue()


def collect_fleet_metrics(directory: ServerDirectory) -> Iterator[Metric]:
    """Yield the metrics of the latest day that has a sum, if there is one."""
    days = get_fleet_report(directory, MAX_PENDING_DAYS).days
    if not days:
        return
    latest = days[-1]
    yield GaugeMetricFamily(
        "fedmask_fleet_day_timestamp_seconds",
        "The start of the UTC day that the other fleet metrics describe",
        datetime.combine(latest.day, time.min, UTC).timestamp(),
    )
    yield GaugeMetricFamily("fedmask_fleet_sites", "Sites in that day's sum", latest.site_count)
    for (name, description), (value, low, high) in zip(
        _ESTIMATE_DESCRIPTIONS.items(), latest.list_estimates(), strict=True
    ):
        prefix = f"fedmask_fleet_{name}"
        yield GaugeMetricFamily(prefix, description, value)
        yield GaugeMetricFamily(f"{prefix}_lower_bound", "The lower end of its 95% interval", low)
        yield GaugeMetricFamily(f"{prefix}_upper_bound", "The upper end of its 95% interval", high)


def _estimate_day(day: date, daily_sums: Sequence[DailySum]) -> FleetDay:
    total = DailySum(*map(sum, zip(*daily_sums, strict=True)))
    people_margin = Z_95 * math.sqrt(total.people_variance)
    rate_margin = Z_95 * math.sqrt(total.rate_variance)

    def compute_mean(rate_sum: float) -> float:
        return round(min(max(rate_sum / total.site_count, 0.0), 1.0), _RATE_DECIMALS)

    def compute_interval(rate_sum: float) -> Interval:
        return Interval(compute_mean(rate_sum - rate_margin), compute_mean(rate_sum + rate_margin))

    return FleetDay(
        day=day,
        site_count=round(total.site_count),
        people=round(total.people),
        people_interval=(
            max(math.floor(total.people - people_margin), 0),
            math.ceil(total.people + people_margin),
        ),
        mask_rate=compute_mean(total.mask_rate),
        mask_rate_interval=compute_interval(total.mask_rate),
        no_mask_rate=compute_mean(total.no_mask_rate),
        no_mask_rate_interval=compute_interval(total.no_mask_rate),
        incorrect_rate=compute_mean(total.incorrect_rate),
        incorrect_rate_interval=compute_interval(total.incorrect_rate),
    )
