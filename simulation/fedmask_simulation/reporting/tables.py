"""The rows of `rounds.csv` and `summary.csv`."""

import csv
import io
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from statistics import fmean
from typing import Annotated, Self, SupportsFloat

from pydantic import Field

from fedmask.common.schema import OMIT_IF_NONE
from fedmask_simulation.experiments.records import EvaluationSet, RoundMetrics
from fedmask_simulation.reporting.curves import HELD_OUT_SETS, Curve, RunResult

_FORMULA_PREFIXES = ("=", "+", "-", "@")

type CsvRow = dict[str, str | float | None]
_OptionalMetric = Annotated[float | None, OMIT_IF_NONE]


@dataclass(frozen=True, kw_only=True)
class SummaryRow:
    """The metrics of one arm and variant after the last round, as means over the seeds.

    A metric is None if it was not measured, such as `ap50` for a classifier.

    Attributes:
        margin: The half-width of the accuracy's 95% interval; None if the seeds are too few.
        min_accuracy: With `max_accuracy`, the range of the seeds.
        round_count: The rounds that were completed.
        client_count: The clients that had a partition.
        participant_count: The clients whose updates were in a round's sum.
        train_accuracy: The accuracy on training faces, with `eval_train`.
    """

    arm: str
    variant: str
    seed_count: Annotated[int, Field(serialization_alias="seeds")]
    accuracy: float | None
    margin: Annotated[float | None, Field(serialization_alias="interval")]
    ap50: _OptionalMetric = None
    ap75: _OptionalMetric = None
    ap: _OptionalMetric = None
    min_accuracy: float | None
    max_accuracy: float | None
    macro_f1: _OptionalMetric = None
    loss: _OptionalMetric = None
    recall_no_mask: _OptionalMetric = None
    recall_mask: _OptionalMetric = None
    recall_incorrect: _OptionalMetric = None
    train_accuracy: _OptionalMetric = None
    round_count: Annotated[float, Field(serialization_alias="rounds")]
    client_count: Annotated[int, Field(serialization_alias="clients")]
    participant_count: Annotated[float, Field(serialization_alias="sites")]

    @classmethod
    def from_curve(cls, curve: Curve, evaluation_set: EvaluationSet) -> Self:
        """Summarize the last round of `curve`, which was measured on `evaluation_set`."""
        metric_names = {field.name for field in fields(cls)} - {"accuracy"}
        values: dict[str, list[float]] = defaultdict(list)
        for record in curve.records:
            scalars = record.last_round.get_scalars(evaluation_set)
            for name in scalars.keys() & metric_names:
                values[name].append(scalars[name])
            if (accuracy := record.last_round.get_metric(EvaluationSet.TRAIN)) is not None:
                values["train_accuracy"].append(accuracy)
        history = [metrics for record in curve.records for metrics in record.history]
        return cls(
            arm=curve.run.arm,
            variant=curve.run.variant,
            seed_count=curve.seed_count,
            accuracy=_replace_nan_with_none(curve.mean[-1]),
            margin=_replace_nan_with_none(curve.margin[-1]),
            min_accuracy=_replace_nan_with_none(curve.accuracy[:, -1].min()),
            max_accuracy=_replace_nan_with_none(curve.accuracy[:, -1].max()),
            round_count=len(history) / curve.seed_count,
            client_count=len(curve.records[0].class_counts),
            participant_count=fmean(metrics.participant_count for metrics in history),
            **{name: fmean(seed_values) for name, seed_values in values.items()},
        )


def build_round_rows(results: Sequence[RunResult]) -> list[CsvRow]:
    """Return a row for each round of each run, with a column for each swept setting."""
    swept_columns: CsvRow = {key: None for run, _ in results for key in run.swept_values}
    rows = []
    for run, record in results:
        run_columns: CsvRow = {
            "arm": run.arm,
            **swept_columns,
            **run.swept_values,
            "seed": run.config.seed,
        }
        rows += [run_columns | _build_metric_columns(metrics) for metrics in record.history]
    return rows


def format_csv(rows: Sequence[Mapping[str, object]]) -> str:
    """Format `rows` as CSV, with a column for each key that any of them has."""
    columns = dict.fromkeys(key for row in rows for key in row)
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, list(columns))
    writer.writeheader()
    for row in rows:
        writer.writerow({key: _escape_formula(value) for key, value in row.items()})
    return buffer.getvalue()


def _build_metric_columns(metrics: RoundMetrics) -> CsvRow:
    columns: CsvRow = {
        "round": metrics.round_number,
        "sites": metrics.participant_count,
        "seconds": metrics.duration_seconds,
        "uploaded_bytes": metrics.uploaded_bytes,
    }
    for evaluation_set in HELD_OUT_SETS:
        columns[f"{evaluation_set}_accuracy"] = metrics.get_metric(evaluation_set)
    for evaluation_set, scalars in metrics.get_all_scalars().items():
        columns |= {f"{evaluation_set}_{name}": value for name, value in scalars.items()}
    columns["local_loss"] = metrics.local_loss
    return columns


def _escape_formula(value: object) -> object:
    """Prefix text that a spreadsheet would execute as a formula."""
    if isinstance(value, str) and value.startswith(_FORMULA_PREFIXES):
        return f"'{value}"
    return value


def _replace_nan_with_none(value: SupportsFloat) -> float | None:
    return None if math.isnan(value) else float(value)
