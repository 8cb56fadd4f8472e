"""What the sum of the clients' `EvaluationTable`s says about a candidate."""

import math
from typing import NamedTuple

from fedmask.evaluation.intervals import (
    Z_95,
    Interval,
    compute_paired_difference,
    compute_wilson_interval,
)
from fedmask.federation.evaluation import CELL_COUNT, EvaluationTable

_Z_95_ONE_SIDED = 1.645
_CELLS_PER_OUTCOME = 2  # A model's correct answers are the sum of two cells, and so are its errors.


class AccuracyEstimate(NamedTuple):
    """An accuracy and its 95% interval. Both are None if nothing was evaluated."""

    accuracy: float | None = None
    interval: Interval | None = None


def count_evaluated_groups(table: EvaluationTable) -> int:
    """Return the number of tracks and images, or 0 if noise alone could explain it."""
    is_significant = table.group_count > Z_95 * math.sqrt(CELL_COUNT * table.noise_variance)
    return round(table.group_count) if is_significant else 0


def estimate_accuracies(table: EvaluationTable) -> tuple[AccuracyEstimate, AccuracyEstimate]:
    """Return the candidate's and the published model's accuracy."""
    if not count_evaluated_groups(table):
        return AccuracyEstimate(), AccuracyEstimate()
    return (
        _estimate_accuracy(table.both_correct + table.only_candidate_correct, table),
        _estimate_accuracy(table.both_correct + table.only_published_correct, table),
    )


def find_site_regression(
    table: EvaluationTable, margin: float, *, allow_for_uncertainty: bool
) -> str | None:
    """Describe the candidate's loss of accuracy if it exceeds `margin`, or else return None.

    With `allow_for_uncertainty`, the loss must exceed `margin` with a confidence of 95%.
    """
    if not count_evaluated_groups(table):
        return None
    difference = compute_paired_difference(
        improved=table.only_candidate_correct,
        regressed=table.only_published_correct,
        trials=table.group_count,
        noise_variance=table.noise_variance,
    )
    allowance = _Z_95_ONE_SIDED * difference.standard_error if allow_for_uncertainty else 0
    loss = min(-difference.mean, 1)
    if loss <= margin + allowance:
        return None
    return f"accuracy at the sites is {100 * loss:.1f} points below the published model's"


def _estimate_accuracy(correct_count: float, table: EvaluationTable) -> AccuracyEstimate:
    noise_variance = _CELLS_PER_OUTCOME * table.noise_variance
    return AccuracyEstimate(
        accuracy=min(max(correct_count / table.group_count, 0), 1),
        interval=compute_wilson_interval(correct_count, table.group_count, noise_variance),
    )
