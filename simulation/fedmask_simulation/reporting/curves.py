"""Averaging the runs that differ only in their seed into curves with confidence intervals."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from fedmask.common.arrays import FloatArray
from fedmask_simulation.experiments.records import EvaluationSet, RunRecord
from fedmask_simulation.experiments.sweeps import Run

_UPPER_QUANTILE = 0.975  # of a two-sided 95% interval
HELD_OUT_SETS = (EvaluationSet.VAL, EvaluationSet.DEV, EvaluationSet.CLIENTS)


class RunResult(NamedTuple):
    """A planned run and its record."""

    run: Run
    record: RunRecord


class RunFailure(NamedTuple):
    """A planned run, and the message of the error that ended it."""

    run: Run
    message: str


@dataclass(frozen=True)
class Curve:
    """The accuracy of one arm and variant.

    Attributes:
        run: The run with the lowest seed.
        accuracy: (seeds, rounds), with NaN where a round was not evaluated.
        records: The record of each seed.
    """

    run: Run
    accuracy: FloatArray
    records: Sequence[RunRecord] = ()

    @property
    def seed_count(self) -> int:
        """The number of averaged runs."""
        return len(self.accuracy)

    @property
    def mean(self) -> FloatArray:
        """(rounds,) means over the seeds."""
        return np.asarray(self.accuracy.mean(0))

    @property
    def margin(self) -> FloatArray:
        """(rounds,) half-widths of the mean's 95% interval by Student's t.

        It is NaN with one seed, and where the interval would reach beyond 0 or 1: the seeds are
        then too few for their spread.
        """
        if self.seed_count == 1:
            return np.full_like(self.mean, np.nan)
        t = stdtrit(self.seed_count - 1, _UPPER_QUANTILE)
        margin = t * self.accuracy.std(0, ddof=1) / self.seed_count**0.5
        return np.asarray(np.where(margin <= np.minimum(self.mean, 1 - self.mean), margin, np.nan))


def select_evaluation_set(results: Sequence[RunResult]) -> EvaluationSet:
    """Return the set on which the most runs were evaluated; on a tie, the preferred one."""

    def count_evaluated_runs(evaluation_set: EvaluationSet) -> int:
        accuracies = [record.last_round.get_metric(evaluation_set) for _, record in results]
        return len(accuracies) - accuracies.count(None)

    return max(HELD_OUT_SETS, key=count_evaluated_runs)


def compute_curves(results: Sequence[RunResult], evaluation_set: EvaluationSet) -> list[Curve]:
    """Return a curve for each arm and variant, in the order of `results`."""
    groups: dict[tuple[str, str], list[RunResult]] = defaultdict(list)
    for result in results:
        groups[result.run.arm, result.run.variant].append(result)
    curves = []
    for group in groups.values():
        records = [result.record for result in group]
        curves.append(Curve(group[0].run, _stack_accuracies(records, evaluation_set), records))
    return curves


def _stack_accuracies(records: Sequence[RunRecord], evaluation_set: EvaluationSet) -> FloatArray:
    """Stack the runs' accuracies. A run that stopped at its target repeats its last value."""
    round_count = max(len(record.history) for record in records)
    rows = []
    for record in records:
        row = np.array([metrics.get_metric(evaluation_set) for metrics in record.history], float)
        rows.append(np.pad(row, (0, round_count - len(row)), mode="edge"))
    return np.stack(rows)
