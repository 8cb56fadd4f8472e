"""The coverage of the mask rate's interval, and the frequency of alerts, in seeded simulations.

python -m benchmarks.rate_intervals
"""

import statistics
from dataclasses import replace

import typer

from tests.helpers.rate_simulation import SCENARIOS, Traffic, measure_coverage, simulate_alerts

_EXACT_MODEL = Traffic(label_count=0, miss_rate=0, false_mask_rate=0)
_PEOPLE_PER_MINUTE = (1, 3, 10)
_LOW_RATES = (0.7, 0.6, 0.4)
_DELAY_TRIAL_COUNT = 21


def print_coverage(trial_count: int, seed: int) -> None:
    """Print each scenario's coverage. Widths and biases are in percentage points."""
    print(f"{'scenario':<46}{'coverage':>9}{'width':>7}{'bias':>6}{'as counted':>12}  basis")
    for name, scenario in SCENARIOS.items():
        result = measure_coverage(scenario, trial_count, seed)
        print(
            f"{name:<46}{result.coverage:9.1%}{100 * result.width:7.1f}{100 * result.bias:+6.1f}"
            f"{100 * result.counted_bias:+12.1f}  {result.basis}"
        )


def print_alerts(day_count: int, seed: int) -> None:
    """Print the false alerts at a true 80%, and the median delay of an alert at lower rates."""
    for title, traffic in [
        ("no errors, no labels", _EXACT_MODEL),
        ("a bias of -9 points, no labels", Traffic(label_count=0)),
        ("a bias of -9 points, 200 labels", Traffic()),
    ]:
        for people_per_minute in _PEOPLE_PER_MINUTE:
            false_count = len(simulate_alerts(traffic, people_per_minute, day_count, seed))
            delays = [
                _measure_delay(replace(traffic, rate=rate), people_per_minute, seed)
                for rate in _LOW_RATES
            ]
            print(
                f"{title}, {people_per_minute} people/min: {false_count} false alerts in "
                f"{day_count} days; minutes to alert at {_LOW_RATES}: {delays}"
            )


def _measure_delay(traffic: Traffic, people_per_minute: float, seed: int) -> float:
    """Return the median minutes from the first person to an alert; infinite beyond 8 hours."""
    trials = [
        simulate_alerts(traffic, people_per_minute, 1 / 3, seed + index)
        for index in range(_DELAY_TRIAL_COUNT)
    ]
    return round(statistics.median(alerts[0] if alerts else float("inf") for alerts in trials), 0)


def main(trials: int = 1000, days: int = 90, seed: int = 100) -> None:
    """Run both simulations."""
    print_coverage(trials, seed)
    print_alerts(days, seed)


if __name__ == "__main__":
    typer.run(main)
