"""The typed results of `simulate()`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from torch import nn

from fedmask.common.issues import DataIssue
from fedmask.config.plugins import use_plugin_directory, use_plugin_objects
from fedmask.models.factory import load_network
from fedmask_simulation.config import SimulationConfig
from fedmask_simulation.experiments.records import (
    EvaluationSet,
    RoundMetrics,
    compute_precisions,
    compute_recalls,
)
from fedmask_simulation.reporting.curves import RunFailure
from fedmask_simulation.reporting.tables import CsvRow, SummaryRow


@dataclass(frozen=True, kw_only=True)
class Metrics:
    """A model's metrics on one set of faces. What was not measured is None or empty.

    Attributes:
        loss: The mean cross entropy, without augmentation or calibration.
        recall: By the name of each class that the faces have.
        precision: By the name of each class that the model predicts.
        confusion: Counts, with a row for each actual and a column for each predicted class.
        ap50: Like `ap75` and `ap`, only for a detection model.
    """

    accuracy: float
    loss: float | None
    macro_f1: float | None
    recall: dict[str, float]
    precision: dict[str, float]
    confusion: list[list[int]]
    ap50: float | None
    ap75: float | None
    ap: float | None

    @classmethod
    def from_round(cls, metrics: RoundMetrics, evaluation_set: EvaluationSet) -> Self | None:
        """Convert a round's report on `evaluation_set`, if it has one."""
        report = metrics.get_report(evaluation_set)
        if not report:
            return None
        confusion = report.get("confusion", [])
        return cls(
            accuracy=report["accuracy"],
            loss=report.get("loss"),
            macro_f1=report.get("macro_f1"),
            recall=compute_recalls(confusion),
            precision=compute_precisions(confusion),
            confusion=confusion,
            ap50=report.get("ap50"),
            ap75=report.get("ap75"),
            ap=report.get("ap"),
        )


@dataclass(frozen=True, kw_only=True)
class RoundResult:
    """One round. `val`, `dev`, `holdout` and `train` are None if they were not evaluated in it.

    Attributes:
        participant_count: The clients whose updates were in the sum.
        dropouts: Why each other selected client failed, by name.
        local_loss: The mean over the participants of their loss during local training.
    """

    round_number: int
    participant_count: int
    dropouts: dict[str, str]
    duration_seconds: float
    uploaded_bytes: int
    local_loss: float | None
    val: Metrics | None
    dev: Metrics | None
    holdout: Metrics | None
    train: Metrics | None

    @classmethod
    def from_metrics(cls, metrics: RoundMetrics) -> Self:
        """Convert a stored round."""
        return cls(
            round_number=metrics.round_number,
            participant_count=metrics.participant_count,
            dropouts=metrics.dropouts,
            duration_seconds=metrics.duration_seconds,
            uploaded_bytes=metrics.uploaded_bytes,
            local_loss=metrics.local_loss,
            val=Metrics.from_round(metrics, EvaluationSet.VAL),
            dev=Metrics.from_round(metrics, EvaluationSet.DEV),
            holdout=Metrics.from_round(metrics, EvaluationSet.CLIENTS),
            train=Metrics.from_round(metrics, EvaluationSet.TRAIN),
        )


@dataclass(frozen=True, kw_only=True)
class SimulatedRun:
    """One finished federation.

    Attributes:
        swept_values: The text of each setting that its arm sweeps, except the seed.
        class_counts: Each client's number of training faces in each class, by name.
    """

    arm: str
    swept_values: dict[str, str]
    config: SimulationConfig = field(repr=False)
    rounds: list[RoundResult] = field(repr=False)
    class_counts: dict[str, list[int]] = field(repr=False)
    model_path: Path
    plugin_directory: Path | None = field(repr=False)
    plugin_objects: Mapping[str, Any] = field(repr=False)

    @property
    def last_round(self) -> RoundResult:
        """The round of the saved model."""
        return self.rounds[-1]

    def load_network(self) -> nn.Module:
        """Return the saved model's network, in evaluation mode."""
        with use_plugin_directory(self.plugin_directory), use_plugin_objects(self.plugin_objects):
            return load_network(self.model_path)[1]


@dataclass(frozen=True, kw_only=True)
class SimulationResult:
    """All runs of one call.

    Attributes:
        runs: The runs that finished, in order of their seed.
        failures: The runs of a sweep that did not.
        summary: The rows of `summary.csv`.
        round_rows: The rows of `rounds.csv`, as `pandas.DataFrame` takes them.
        issues: The warnings, and the errors of skipped files and failed runs.
    """

    runs: list[SimulatedRun]
    failures: list[RunFailure]
    summary: list[SummaryRow]
    round_rows: list[CsvRow] = field(repr=False)
    issues: list[DataIssue]
    output_directory: Path
    report_path: Path
