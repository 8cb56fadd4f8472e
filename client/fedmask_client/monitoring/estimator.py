"""The mask rate of a span: which of its people each estimator in `intervals` applies to.

1. The tracks that were counted between two review sessions form a cohort. They were candidates in
   the same draws, so their sampled tracks are a simple random sample, which corrects the cohort.
2. Other tracks are corrected by nearby labels of the same source: a camera with one model and
   one set of counting settings.
3. The rest are taken as counted.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import chain, pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from fedmask_client.monitoring.intervals import (
    TAIL_PROBABILITY,
    Counted,
    RateInterval,
    Table,
    Truth,
    combine_intervals,
    estimate_from_counts,
    estimate_from_error_rates,
    estimate_from_sample,
)
from fedmask_client.storage.counts import MINUTES_PER_DAY, CountGroup, CountKind
from fedmask_client.storage.rate_sample import NOT_A_FACE, SampledTrack

MIN_LABELS = 20
"""With fewer labels, a correction adds more noise than it removes bias."""

ERROR_RATE_MINUTES = 30 * MINUTES_PER_DAY
"""How far before and after a span labels still describe the errors of a camera's model."""

_SESSION_GAP_MINUTES = 30
_NEGLIGIBLE_FRACTION = 0.02
_TABLE_SHAPE = (len(Counted), len(Truth))
_COUNTED_CLASSES = {
    "mask": Counted.MASK,
    "no_mask": Counted.OTHER,
    "incorrect": Counted.OTHER,
    "unsure": Counted.UNSURE,
}
_TRUTHS: dict[str | None, Truth] = {
    "mask": Truth.MASK,
    "no_mask": Truth.OTHER,
    "incorrect": Truth.OTHER,
    NOT_A_FACE: Truth.EXCLUDED,
}


class Basis(StrEnum):
    """What an estimate rests on, and so what its interval covers."""

    MODEL = "model"  # No labels: the interval covers chance, but not the model's errors.
    PARTIAL = "partial"  # It covers the model's errors for only some of the people.
    ERROR_RATES = "error_rates"  # It covers them if they are as at the time of the labels.
    SAMPLE = "sample"  # It covers them, through labels of these very people.


@dataclass(frozen=True)
class RateEstimate:
    """A mask rate with its 95% interval.

    Attributes:
        rate: The estimated fraction of people who wear a mask correctly.
        low: The interval's lower limit.
        high: Its upper limit.
        basis: What the interval covers.
        corrected_fraction: The fraction of the people whose counts the labels corrected.
        label_count: The number of sampled tracks that the correction uses.
    """

    rate: float
    low: float
    high: float
    basis: Basis
    corrected_fraction: float
    label_count: int


class CohortCounts(NamedTuple):
    """Counts from within the cohort with the index `cohort`."""

    cohort: int
    group: CountGroup


class _Observation(NamedTuple):
    minute: int
    cohort: int
    cell: int  # The index in a flattened label table.


class _Source(NamedTuple):
    camera: str
    model: str


class _Stratum(NamedTuple):
    """A cohort or a source: `label_count` of its `labels` represent `track_count` tracks."""

    track_count: int
    label_count: int
    labels: Table

    @property
    def weight(self) -> float:
        return self.track_count / self.label_count


class _Part[Key](NamedTuple):
    """The estimate for the tracks of some cohorts or sources, with the labels of each."""

    interval: RateInterval | None
    label_counts: dict[Key, int]


class RateEstimator:
    """Estimates rates with `sample`, which is ordered by time.

    Attributes:
        cohort_starts: The sorted minutes at which a cohort starts.
    """

    def __init__(self, sample: Sequence[SampledTrack]) -> None:
        self.cohort_starts = _find_cohort_starts(sample)
        self._observations: dict[_Source, list[_Observation]] = defaultdict(list)
        for track in sample:
            observation = _Observation(
                track.minute, self.get_cohort(track.minute), _get_cell(track)
            )
            self._observations[_Source(track.camera, track.model)].append(observation)

    def get_cohort(self, minute: int) -> int:
        """Return the index of the cohort that contains `minute`."""
        return bisect_right(self.cohort_starts, minute)

    def estimate_rate(
        self, minutes: range, counts: Sequence[CohortCounts], chance_tail: float | None = None
    ) -> RateEstimate | None:
        """Estimate the rate of the people in `counts`, which are from `minutes`.

        `chance_tail` widens the allowance for chance, for a test that is repeated. The result is
        None if nobody was classified.
        """
        sources = {_Source(group.camera, group.model) for _, group in counts}
        observations = {source: self._list_observations(source, minutes) for source in sources}
        sampled = _estimate_cohorts(counts, () if chance_tail else observations.values())
        remainder: dict[_Source, list[CountGroup]] = defaultdict(list)
        for cohort, group in counts:
            if cohort not in sampled.label_counts or group.kind == CountKind.WITHOUT_CROPS:
                remainder[_Source(group.camera, group.model)].append(group)
        transferred = self._estimate_sources(minutes, remainder, chance_tail)
        for source in transferred.label_counts:
            del remainder[source], observations[source]
        mask_count, other_count, _ = _sum_classes(chain(*remainder.values()))
        uncorrected = None
        if mask_count + other_count:
            tail_probability = chance_tail or TAIL_PROBABILITY
            uncorrected = estimate_from_counts(mask_count, other_count, tail_probability)
        label_count = sum(transferred.label_counts.values()) + sum(
            observation.cohort in sampled.label_counts
            for observation in chain(*observations.values())
        )
        return _combine_parts(sampled.interval, transferred.interval, uncorrected, label_count)

    def _list_observations(self, source: _Source, minutes: range) -> list[_Observation]:
        observations = self._observations.get(source, [])
        start = bisect_left(observations, minutes.start, key=attrgetter("minute"))
        stop = bisect_left(observations, minutes.stop, key=attrgetter("minute"))
        return observations[start:stop]

    def _estimate_sources(
        self, minutes: range, groups: Mapping[_Source, list[CountGroup]], chance_tail: float | None
    ) -> _Part[_Source]:
        """Estimate over the sources that have enough labels near `minutes`.

        They are pooled, because the small-sample biases of separate estimates would accumulate.
        """
        nearby = range(minutes.start - ERROR_RATE_MINUTES, minutes.stop + ERROR_RATE_MINUTES)
        strata = {}
        for source, source_groups in groups.items():
            labels = _tabulate(self._list_observations(source, nearby))
            track_count = sum(_sum_classes(source_groups)[: Counted.UNSURE])
            label_count = int(labels[: Counted.UNSURE].sum())
            if track_count and label_count:
                strata[source] = _Stratum(track_count, label_count, labels)
        strata = _select_strata(strata, allow_census=False)
        if not strata:
            return _Part(None, {})
        selected_groups = [group for source in strata for group in groups[source]]
        mask_count, other_count, unsure_count = _sum_classes(selected_groups)
        removed = _sum_classes(
            group for group in selected_groups if group.kind == CountKind.NON_FACES
        )
        removed_count = -sum(removed[: Counted.UNSURE])
        labels = _pool_labels(strata.values(), by_counted_class=False)
        labels = _limit_unsure_labels(labels, unsure_count / (mask_count + other_count))
        interval = estimate_from_error_rates(
            mask_count, other_count, removed_count, labels, chance_tail
        )
        return _Part(interval, {source: int(item.labels.sum()) for source, item in strata.items()})


def _find_cohort_starts(sample: Sequence[SampledTrack]) -> list[int]:
    """Return the minutes after each review session, and after each gap in the sampling frames."""
    frame_starts = {track.drawn_minute: track.frame_start for track in sample}
    drawn_minutes = sorted(frame_starts)
    if not drawn_minutes:
        return []
    starts = [frame_starts[drawn_minutes[0]], drawn_minutes[-1] + 1]
    for previous, current in pairwise(drawn_minutes):
        if current - previous > _SESSION_GAP_MINUTES:
            starts += [previous + 1, max(previous + 1, frame_starts[current])]
    return sorted(set(starts))


def _get_cell(track: SampledTrack) -> int:
    counted = _COUNTED_CLASSES[track.counted_class]
    truth = _TRUTHS.get(track.label, Truth.UNKNOWN)
    if truth is Truth.UNKNOWN and counted is Counted.UNSURE and track.label is not None:
        truth = Truth.EXCLUDED  # Neither the model nor the reviewer can tell.
    return counted * len(Truth) + truth


def _tabulate(observations: Sequence[_Observation]) -> Table:
    cells = np.fromiter(map(attrgetter("cell"), observations), np.intp, len(observations))
    return np.bincount(cells, minlength=math.prod(_TABLE_SHAPE)).reshape(_TABLE_SHAPE).astype(float)


def _estimate_cohorts(
    counts: Sequence[CohortCounts], observations: Iterable[Sequence[_Observation]]
) -> _Part[int]:
    """Estimate over the cohorts that have enough labels."""
    observations_by_cohort = defaultdict(list)
    for observation in chain(*observations):
        observations_by_cohort[observation.cohort].append(observation)
    groups_by_cohort = defaultdict(list)
    for cohort, group in counts:
        if cohort in observations_by_cohort and group.kind == CountKind.WITH_CROPS:
            groups_by_cohort[cohort].append(group)
    strata = {}
    for cohort, groups in groups_by_cohort.items():
        labels = _tabulate(observations_by_cohort[cohort])
        strata[cohort] = _Stratum(sum(_sum_classes(groups)), int(labels.sum()), labels)
    strata = _select_strata(strata, allow_census=True)
    if not strata:
        return _Part(None, {})
    class_counts = _sum_classes(group for cohort in strata for group in groups_by_cohort[cohort])
    labels = _pool_labels(strata.values(), by_counted_class=True)
    interval = estimate_from_sample(np.array(class_counts, float), labels)
    return _Part(interval, {cohort: stratum.label_count for cohort, stratum in strata.items()})


def _select_strata[Key](
    strata: Mapping[Key, _Stratum], *, allow_census: bool
) -> dict[Key, _Stratum]:
    """Return the most densely labeled strata whose effective sample size reaches `MIN_LABELS`.

    With `allow_census`, labels of half of their tracks suffice too.
    """
    ordered = sorted(strata.items(), key=lambda item: item[1].weight)
    selected_count = track_count = 0
    squared_weight_sum = 0.0
    for stratum_count, (_, stratum) in enumerate(ordered, 1):
        track_count += stratum.track_count
        squared_weight_sum += stratum.label_count * stratum.weight**2
        min_size = min(MIN_LABELS, track_count / 2) if allow_census else MIN_LABELS
        if round(track_count**2 / squared_weight_sum, 6) >= min_size:
            selected_count = stratum_count
    return dict(ordered[:selected_count])


def _pool_labels(strata: Collection[_Stratum], *, by_counted_class: bool) -> Table:
    """Weight the strata's labels, and scale the table or each row to Kish's effective size."""
    weights = np.array([stratum.weight for stratum in strata])[:, None, None]
    labels = np.array([stratum.labels for stratum in strata])
    weighted = (weights * labels).sum(0)
    axis = 1 if by_counted_class else None
    squared_sum = (weights**2 * labels).sum(0).sum(axis, keepdims=True)
    scale = weighted.sum(axis, keepdims=True) / np.maximum(squared_sum, np.finfo(float).tiny)
    return np.asarray(weighted * scale).round(6)


def _limit_unsure_labels(labels: Table, max_ratio: float) -> Table:
    """Down-weight the unsure tracks' labels to at most `max_ratio` times the classified ones'.

    Labels from a time with many unsure people must not add such people to a span that has few.
    """
    limited = labels.copy()
    max_weight = max_ratio * labels[: Counted.UNSURE].sum()
    if (unsure_weight := labels[Counted.UNSURE].sum()) > max_weight:
        limited[Counted.UNSURE] *= max_weight / unsure_weight
    return limited


def _combine_parts(
    sampled: RateInterval | None,
    transferred: RateInterval | None,
    uncorrected: RateInterval | None,
    label_count: int,
) -> RateEstimate | None:
    parts = [part for part in (sampled, transferred, uncorrected) if part]
    if not parts:
        return None
    total = combine_intervals(parts)
    uncorrected_fraction = uncorrected.people_count / total.people_count if uncorrected else 0.0
    basis = Basis.SAMPLE
    if not sampled and not transferred:
        basis = Basis.MODEL
    elif uncorrected_fraction > _NEGLIGIBLE_FRACTION:
        basis = Basis.PARTIAL
    elif transferred and transferred.people_count > _NEGLIGIBLE_FRACTION * total.people_count:
        basis = Basis.ERROR_RATES
    return RateEstimate(
        total.rate, total.low, total.high, basis, 1 - uncorrected_fraction, label_count
    )


def _sum_classes(groups: Iterable[CountGroup]) -> tuple[int, int, int]:
    """Sum `groups` by `Counted` class."""
    mask_count = other_count = unsure_count = 0
    for group in groups:
        mask_count += group.mask
        other_count += group.no_mask + group.incorrect
        unsure_count += group.unsure
    return mask_count, other_count, unsure_count
