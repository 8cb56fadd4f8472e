"""Simulated cameras and reviewers with a known mask rate, for the estimator and the alerts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from fedmask_client.monitoring.alerts import ALERT_TAIL_PROBABILITY
from fedmask_client.monitoring.estimator import CohortCounts, RateEstimate, RateEstimator
from fedmask_client.storage.counts import MINUTES_PER_DAY, CountColumn, CountGroup, CountKind
from fedmask_client.storage.rate_sample import SampledTrack

_COUNTED_CLASSES: tuple[CountColumn, ...] = ("mask", "no_mask", "unsure")
_TRUE_LABELS = ("mask", "no_mask", "not_a_face")
_NON_FACE_PREDICTIONS = (0.2, 0.6, 0.2)

# The defaults of `alert` in conf/client.yaml, and the interval at which `run` checks.
_THRESHOLD = 0.8
_WINDOW_MINUTES = 15
_MIN_PEOPLE = 10
_CHECKS_PER_MINUTE = 12
_CHECKS_BETWEEN_ALERTS = 60 * _CHECKS_PER_MINUTE


@dataclass(frozen=True, kw_only=True)
class Traffic:
    """One camera's tracks on one day. Reports start at day 0; earlier days only supply labels.

    Attributes:
        miss_rate: The fraction of classified masks that are counted as `no_mask`.
        false_mask_rate: The fraction of classified bare faces that are counted as `mask`.
        unsure_rates: The fractions of masks, and of bare faces, that are counted as `unsure`.
        skip_rate: The fraction of the model's errors that reviewers skip.
    """

    rate: float = 0.8
    track_count: int = 2000
    label_count: int = 200
    miss_rate: float = 0.12
    false_mask_rate: float = 0.05
    unsure_rates: tuple[float, float] = (0, 0)
    non_face_rate: float = 0
    skip_rate: float = 0
    camera: str = "gate"
    model: str = "shipped"
    day: int = 0
    has_crops: bool = True

    def compute_cell_probabilities(self) -> np.ndarray:
        """Return the (3, 3) probabilities by true label and counted class."""
        mask_unsure, bare_unsure = self.unsure_rates
        masks = (1 - mask_unsure) * np.array([1 - self.miss_rate, self.miss_rate])
        bare = (1 - bare_unsure) * np.array([self.false_mask_rate, 1 - self.false_mask_rate])
        face_rate = 1 - self.non_face_rate
        priors = np.array([face_rate * self.rate, face_rate * (1 - self.rate), self.non_face_rate])
        rows = np.array([[*masks, mask_unsure], [*bare, bare_unsure], _NON_FACE_PREDICTIONS])
        return np.asarray(priors[:, None] * rows)


class CoverageResult(NamedTuple):
    """Means over the trials. The errors are estimate minus truth."""

    true_rate: float
    coverage: float
    width: float
    bias: float
    counted_bias: float
    basis: str


def _spread_over_cameras(camera_count: int, *days: Traffic) -> list[Traffic]:
    """Repeat `days` for cameras whose rates and errors differ."""
    return [
        replace(
            traffic,
            camera=f"camera-{index}",
            rate=0.6 + 0.38 * (index % 4) / 3,
            miss_rate=0.02 + 0.1 * (index % 3),
        )
        for index in range(camera_count)
        for traffic in days
    ]


_RARE_ERRORS = Traffic(miss_rate=0.01, false_mask_rate=0.01)
_MESSY = Traffic(unsure_rates=(0.05, 0.3), non_face_rate=0.2)
_TODAY = Traffic(label_count=0)

SCENARIOS: dict[str, list[Traffic]] = {
    "no labels, no errors": [
        Traffic(track_count=30, label_count=0, miss_rate=0, false_mask_rate=0)
    ],
    "20 labels": [Traffic(label_count=20)],
    "200 labels": [Traffic()],
    "1,000 labels": [Traffic(track_count=10_000, label_count=1000)],
    "24 people, all labeled": [Traffic(track_count=24, label_count=24)],
    "rare errors, 30 labels": [replace(_RARE_ERRORS, label_count=30)],
    "rare errors, 300 labels": [replace(_RARE_ERRORS, label_count=300, track_count=20_000)],
    "rate 99%": [replace(_RARE_ERRORS, rate=0.99, false_mask_rate=0.5, label_count=100)],
    "rate 1%": [Traffic(rate=0.01, label_count=100)],
    "rate 100%": [Traffic(rate=1, label_count=50)],
    "a model at chance": [Traffic(miss_rate=0.5, false_mask_rate=0.5)],
    "unsure people and non-faces": [_MESSY],
    "reviewers skip half of the errors": [Traffic(skip_rate=0.5)],
    "8 cameras, 10 labels each": _spread_over_cameras(8, Traffic(label_count=10)),
    "a model change, sampled unevenly": [
        Traffic(miss_rate=0.3, label_count=300),
        replace(_RARE_ERRORS, model="tuned", day=1, label_count=40),
    ],
    "earlier labels": [Traffic(day=-1), _TODAY],
    "earlier labels, only 20": [Traffic(day=-1, label_count=20), _TODAY],
    "earlier labels, the rate falls to 40%": [Traffic(day=-1), replace(_TODAY, rate=0.4)],
    "earlier labels, the rate rises from 40%": [Traffic(day=-1, rate=0.4), _TODAY],
    "earlier labels, rate 99%": [
        replace(_RARE_ERRORS, day=-1, rate=0.99, label_count=100),
        replace(_RARE_ERRORS, rate=0.99, label_count=0),
    ],
    "earlier labels, unsure people and non-faces": [
        replace(_MESSY, day=-1),
        replace(_MESSY, rate=0.6, label_count=0),
    ],
    "earlier labels, when most bare faces were unsure": [
        Traffic(day=-1, rate=0.4, unsure_rates=(0.1, 0.8)),
        _TODAY,
    ],
    "earlier labels, a model change": [
        Traffic(day=-2, miss_rate=0.4, label_count=500),
        Traffic(day=-1, model="tuned", label_count=100),
        replace(_TODAY, model="tuned"),
    ],
    "earlier labels, then collect=false": [Traffic(day=-1), replace(_TODAY, has_crops=False)],
    "labels on one day of three": [Traffic(), replace(_TODAY, day=1), replace(_TODAY, day=2)],
    "earlier labels, 64 cameras with 5 each": _spread_over_cameras(
        64, Traffic(day=-1, label_count=5), _TODAY
    ),
}


def simulate_sample(
    traffic: Traffic, rng: np.random.Generator
) -> tuple[list[SampledTrack], CountGroup]:
    """Return the labels of a review session at the end of the day, and the day's counts."""
    probabilities = traffic.compute_cell_probabilities().ravel()
    labeled = rng.multinomial(traffic.label_count, probabilities).reshape(3, 3)
    unlabeled = rng.multinomial(traffic.track_count - traffic.label_count, probabilities)
    mask, no_mask, unsure = (labeled + unlabeled.reshape(3, 3)).sum(0).tolist()
    start = traffic.day * MINUTES_PER_DAY
    sample = []
    for (truth, counted), count in np.ndenumerate(labeled):
        skipped_count = rng.binomial(count, traffic.skip_rate * (truth != counted))
        track = SampledTrack(
            start,
            traffic.camera,
            traffic.model,
            _COUNTED_CLASSES[counted],
            _TRUE_LABELS[truth],
            frame_start=start,
            drawn_minute=start + MINUTES_PER_DAY - 1,
        )
        sample += [track] * (count - skipped_count) + [track._replace(label=None)] * skipped_count
    kind = CountKind.WITH_CROPS if traffic.has_crops else CountKind.WITHOUT_CROPS
    return sample, CountGroup(traffic.camera, traffic.model, kind, no_mask, mask, 0, unsure)


def simulate_estimate(
    scenario: Sequence[Traffic], rng: np.random.Generator
) -> tuple[RateEstimate, float]:
    """Return the estimate from day 0 on, and the rate as counted."""
    days = [(traffic.day, *simulate_sample(traffic, rng)) for traffic in scenario]
    days.sort(key=lambda item: item[0])
    estimator = RateEstimator([track for _, sample, _ in days for track in sample])
    counts = [
        CohortCounts(estimator.get_cohort(day * MINUTES_PER_DAY), group)
        for day, _, group in days
        if day >= 0
    ]
    estimate = estimator.estimate_rate(range((days[-1][0] + 1) * MINUTES_PER_DAY), counts)
    assert estimate is not None
    mask_count = sum(group.mask for _, group in counts)
    return estimate, mask_count / (mask_count + sum(group.no_mask for _, group in counts))


def measure_coverage(scenario: Sequence[Traffic], trial_count: int, seed: int) -> CoverageResult:
    """Repeat `scenario`, and compare its estimates with its true rate."""
    rng = np.random.default_rng(seed)
    reported = [traffic for traffic in scenario if traffic.day >= 0]
    people = [traffic.track_count * (1 - traffic.non_face_rate) for traffic in reported]
    true_rate = float(np.average([traffic.rate for traffic in reported], weights=people))
    trials = [simulate_estimate(scenario, rng) for _ in range(trial_count)]
    rates, lows, highs, counted_rates = np.transpose(
        [(estimate.rate, estimate.low, estimate.high, counted) for estimate, counted in trials]
    )
    return CoverageResult(
        true_rate=true_rate,
        coverage=float(np.mean((lows <= true_rate) & (true_rate <= highs))),
        width=float(np.mean(highs - lows)),
        bias=float(rates.mean() - true_rate),
        counted_bias=float(counted_rates.mean() - true_rate),
        basis="/".join(sorted({estimate.basis for estimate, _ in trials})),
    )


def simulate_alerts(
    traffic: Traffic, people_per_minute: float, day_count: float, seed: int
) -> list[float]:
    """Return the minutes of the alerts for Poisson arrivals, checked every 5 seconds.

    The labels of `traffic` are from the day before, when its rate was at the threshold.
    """
    rng = np.random.default_rng(seed)
    sample, group = simulate_sample(replace(traffic, day=-1, rate=_THRESHOLD), rng)
    estimator = RateEstimator(sample)

    @cache
    def is_low(mask_count: int, other_count: int) -> bool:
        counts = [CohortCounts(-1, group._replace(mask=mask_count, no_mask=other_count))]
        estimates = (
            estimator.estimate_rate(range(1), counts, chance_tail)
            for chance_tail in (ALERT_TAIL_PROBABILITY, None)
        )
        return mask_count + other_count >= _MIN_PEOPLE and all(
            estimate and estimate.high < _THRESHOLD for estimate in estimates
        )

    checks = np.arange(int(day_count * MINUTES_PER_DAY * _CHECKS_PER_MINUTE))
    means = people_per_minute / _CHECKS_PER_MINUTE * traffic.compute_cell_probabilities().sum(0)
    totals = np.pad(rng.poisson(means[:2], (len(checks), 2)).cumsum(0), [(1, 0), (0, 0)])
    first_checks = np.maximum(checks // _CHECKS_PER_MINUTE - _WINDOW_MINUTES, 0)
    windows = totals[checks + 1] - totals[first_checks * _CHECKS_PER_MINUTE]
    alert_checks: list[int] = []
    for check, window in enumerate(windows.tolist()):
        is_due = not alert_checks or check - alert_checks[-1] >= _CHECKS_BETWEEN_ALERTS
        if is_due and is_low(*window):
            alert_checks.append(check)
    return [check / _CHECKS_PER_MINUTE for check in alert_checks]
