"""The progress bar and the log lines of a sweep."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from fedmask.common.logging import logger
from fedmask.common.progress import open_progress_bar
from fedmask_simulation.config import SimulationConfig
from fedmask_simulation.experiments.records import EvaluationSet, RoundMetrics
from fedmask_simulation.experiments.sweeps import Run

_EVALUATION_COST = 0.1  # an estimate, in passes over the data
_ACCURACY_SUFFIXES = {
    EvaluationSet.CLIENTS: "at the clients",
    EvaluationSet.DEV: "on the dev split",
    EvaluationSet.VAL: "on --val",
    EvaluationSet.TRAIN: "on training faces",
}


class SweepProgress:
    """Tracks the work of consecutive runs, in estimated passes over the data.

    Args:
        runs: The runs, in the order in which they execute.
        update_bar: Receives the completed work, and a suffix for the bar's title.
        is_single_run: Whether to log each round, and not each run.
    """

    def __init__(
        self, runs: Sequence[Run], update_bar: Callable[[float, str], None], *, is_single_run: bool
    ) -> None:
        self._runs = runs
        self._update_bar = update_bar
        self._is_single_run = is_single_run
        self._total_cost = _estimate_total_cost(runs)
        self._finished_run_count = 0
        self._finished_run_cost = 0.0
        self._executed_cost = 0.0  # without the rounds that an earlier command had completed
        self._start_time = time.monotonic()

    def report_round(self, metrics: RoundMetrics) -> None:
        """Record a round of the current run."""
        round_cost = estimate_round_cost(self._runs[self._finished_run_count].config)
        self._executed_cost += round_cost
        self._update_bar(self._finished_run_cost + round_cost * metrics.round_number, "")
        if self._is_single_run:
            logger.info("Round %d: %s", metrics.round_number, format_accuracies(metrics))

    def report_run(self, last_round: RoundMetrics | None) -> None:
        """Record the end of the current run, which may have been reused, or has failed (None)."""
        run = self._runs[self._finished_run_count]
        self._finished_run_count += 1
        self._finished_run_cost += _estimate_total_cost([run])
        if self._is_single_run or last_round is None:
            return
        position = f"{self._finished_run_count}/{len(self._runs)}"
        message = f"{position} {run.label}: {format_accuracies(last_round)}"
        if self._executed_cost:
            message += f"; {self._estimate_remaining_time()} left"
        logger.info("%s", message)

    def _estimate_remaining_time(self) -> timedelta:
        seconds_per_pass = (time.monotonic() - self._start_time) / self._executed_cost
        remaining_cost = self._total_cost - self._finished_run_cost
        return timedelta(seconds=round(seconds_per_pass * remaining_cost))


@contextmanager
def open_sweep_progress(runs: Sequence[Run], *, is_single_run: bool) -> Iterator[SweepProgress]:
    """Show a progress bar for `runs` during the block."""
    with open_progress_bar("Rounds", _estimate_total_cost(runs)) as update_bar:
        yield SweepProgress(runs, update_bar, is_single_run=is_single_run)


def estimate_round_cost(config: SimulationConfig) -> float:
    """Estimate the work of one round, in passes over the data."""
    participant_count = config.participant_count or config.client_count
    participating_fraction = min(participant_count / config.client_count, 1)
    return _EVALUATION_COST + config.epochs * participating_fraction


def format_accuracies(metrics: RoundMetrics) -> str:
    """List a round's accuracy on each evaluation set that it has."""
    parts = []
    for evaluation_set, suffix in _ACCURACY_SUFFIXES.items():
        accuracy = metrics.get_metric(evaluation_set)
        if accuracy is not None:
            parts.append(f"{accuracy:.1%} {suffix}")
    return ", ".join(parts) or "done"


def _estimate_total_cost(runs: Sequence[Run]) -> float:
    return sum(run.config.rounds * estimate_round_cost(run.config) for run in runs)
