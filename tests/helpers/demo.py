"""Measurements of a demo, without running one."""

from dataclasses import replace

from fedmask.evaluation.intervals import Interval
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask_simulation.demo.measurement import AccuracyHistory, DemoMeasurements, Estimate


def make_history(*accuracies):
    """Build a history in which every interval has a half-width of 2 points."""
    *by_round, change = (
        Estimate(value, Interval(value - 0.02, value + 0.02))
        for value in [*accuracies, accuracies[-1] - accuracies[0]]
    )
    return AccuracyHistory(by_round=by_round, change=change)


def make_measurements(**changes):
    """Build the measurements of two private rounds on the sample."""
    measurements = DemoMeasurements(
        is_sample=True,
        test_image_count=400,
        infrared=make_history(0.6, 0.7, 0.8),
        daylight=make_history(0.97, 0.97, 0.96),
        privacy_mode=PrivacyMode.DP_ADAPTER,
        delta=1e-5,
        epsilon_by_site={"site-1": 3, "site-2": 7.5, "site-3": 3},
    )
    return replace(measurements, **changes)
