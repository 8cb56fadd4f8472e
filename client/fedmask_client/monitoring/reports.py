"""Reports: the counts and the estimated mask rate of a span, by camera and by period."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from fedmask_client.monitoring.estimator import (
    ERROR_RATE_MINUTES,
    CohortCounts,
    RateEstimate,
    RateEstimator,
)
from fedmask_client.monitoring.periods import Step, split_into_periods, to_local_time
from fedmask_client.monitoring.report_query import ReportQuery, get_recent_minutes
from fedmask_client.storage.counts import CountKind
from fedmask_client.storage.directory import SiteDirectory


@dataclass(frozen=True, kw_only=True)
class RateSummary:
    """The people of one camera, or for `camera=None` of the whole site, from `start` to `end`.

    Attributes:
        not_a_face: The tracks that review has removed from the four counts.
        mask_rate: As counted: `mask / (no_mask + mask + incorrect)`; None if that sum is 0.
        estimate: The rate as corrected by the random sample, with its interval.
    """

    start: datetime
    end: datetime
    camera: str | None
    no_mask: int
    mask: int
    incorrect: int
    unsure: int
    not_a_face: int
    mask_rate: float | None
    estimate: RateEstimate | None


@dataclass(frozen=True, kw_only=True)
class Report:
    """The result of a `ReportQuery`.

    Attributes:
        timezone: The zone's IANA name, or the abbreviation of this machine's.
        step: The length of a period.
        total: The selected camera or the whole site, over the whole span.
        periods: The same for each period, including empty ones.
        cameras: Each camera of a site's report, over the whole span.
        camera_periods: Each of those in each period in which it has counts.
    """

    timezone: str
    step: Step
    total: RateSummary
    periods: list[RateSummary]
    cameras: list[RateSummary]
    camera_periods: list[RateSummary]


def build_report(
    directory: SiteDirectory, query: ReportQuery, *, with_camera_periods: bool = True
) -> Report:
    """Compute a report from one snapshot of the database."""
    periods = split_into_periods(query.minutes, query.step, query.timezone)
    with directory.database.open_snapshot():
        estimator = _load_estimator(directory, query.minutes)
        period_counts = [
            _load_counts(directory, estimator, period, query.camera) for period in periods
        ]

    def summarize(
        minutes: range, camera: str | None, counts: Sequence[CohortCounts]
    ) -> RateSummary:
        start = to_local_time(minutes.start, query.timezone)
        end = to_local_time(minutes.stop, query.timezone)
        return _summarize(start, end, camera, counts, estimator.estimate_rate(minutes, counts))

    period_rows = []
    camera_period_rows = []
    for period, counts in zip(periods, period_counts, strict=True):
        period_rows.append(summarize(period, query.camera, counts))
        if with_camera_periods and query.camera is None:
            camera_period_rows += [
                summarize(period, *item) for item in _group_by_camera(counts).items()
            ]
    all_counts = [item for counts in period_counts for item in counts]
    total = summarize(query.minutes, query.camera, all_counts)
    counts_by_camera = _group_by_camera(all_counts)
    return Report(
        timezone=query.timezone.key if query.timezone else _get_zone_names(total),
        step=query.step,
        total=total,
        periods=period_rows,
        cameras=[
            summarize(query.minutes, camera, counts_by_camera.get(camera, []))
            for camera in query.cameras
            if query.camera is None
        ],
        camera_periods=camera_period_rows,
    )


def estimate_recent_rates(
    directory: SiteDirectory, minute_count: int, now: float, *, chance_tail: float | None = None
) -> dict[str, RateSummary]:
    """Summarize each camera that has counts in the `minute_count` minutes before `now`.

    The current, partial minute is added to those. `chance_tail` is that of `estimate_rate`.
    """
    minutes = get_recent_minutes(minute_count + 1, now)
    with directory.database.open_snapshot():
        estimator = _load_estimator(directory, minutes)
        all_counts = _load_counts(directory, estimator, minutes, None)
    start = to_local_time(minutes.start, None)
    end = to_local_time(minutes.stop, None)
    return {
        camera: _summarize(
            start, end, camera, counts, estimator.estimate_rate(minutes, counts, chance_tail)
        )
        for camera, counts in _group_by_camera(all_counts).items()
    }


def _load_estimator(directory: SiteDirectory, minutes: range) -> RateEstimator:
    nearby_minutes = range(minutes.start - ERROR_RATE_MINUTES, minutes.stop + ERROR_RATE_MINUTES)
    return RateEstimator(directory.rate_sample.list_sample(nearby_minutes))


def _load_counts(
    directory: SiteDirectory, estimator: RateEstimator, minutes: range, camera: str | None
) -> list[CohortCounts]:
    starts = estimator.cohort_starts
    inner_starts = starts[bisect_right(starts, minutes.start) : bisect_left(starts, minutes.stop)]
    counts = []
    for start, stop in pairwise([minutes.start, *inner_starts, minutes.stop]):
        cohort = estimator.get_cohort(start)
        groups = directory.counts.list_groups(range(start, stop), camera)
        counts += [CohortCounts(cohort, group) for group in groups]
    return counts


def _group_by_camera(counts: Iterable[CohortCounts]) -> dict[str, list[CohortCounts]]:
    counts_by_camera = defaultdict(list)
    for item in counts:
        counts_by_camera[item.group.camera].append(item)
    return dict(sorted(counts_by_camera.items()))


def _summarize(
    start: datetime,
    end: datetime,
    camera: str | None,
    counts: Sequence[CohortCounts],
    estimate: RateEstimate | None,
) -> RateSummary:
    no_mask = mask = incorrect = unsure = not_a_face = 0
    for _, group in counts:
        no_mask += group.no_mask
        mask += group.mask
        incorrect += group.incorrect
        unsure += group.unsure
        if group.kind == CountKind.NON_FACES:
            not_a_face -= group.no_mask + group.mask + group.incorrect + group.unsure
    classified_count = no_mask + mask + incorrect
    return RateSummary(
        start=start,
        end=end,
        camera=camera,
        no_mask=no_mask,
        mask=mask,
        incorrect=incorrect,
        unsure=unsure,
        not_a_face=not_a_face,
        mask_rate=mask / classified_count if classified_count else None,
        estimate=estimate,
    )


def _get_zone_names(total: RateSummary) -> str:
    return "/".join(dict.fromkeys(str(instant.tzname()) for instant in (total.start, total.end)))
