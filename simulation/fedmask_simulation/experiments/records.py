"""What a run records in `metrics.json`, and what is read back from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Annotated, Any, TypedDict

from pydantic import Field

from fedmask.common.schema import OMIT_IF_NONE, schema
from fedmask.vision.labels import Label

type ReportJson = dict[str, Any]
"""The JSON form of a `ModelReport`. All keys but `accuracy` depend on the model family."""

DETECTION_METRIC_TITLES = {"ap50": "AP50", "ap75": "AP75", "ap": "mAP"}
_SCALAR_KEYS = ("accuracy", "macro_f1", "loss", *DETECTION_METRIC_TITLES)


class EvaluationSet(StrEnum):
    """The faces that a metric is measured on, in order of preference for a report."""

    VAL = auto()
    DEV = auto()
    CLIENTS = auto()
    TRAIN = auto()


@schema
class RoundMetrics:
    """One round of a run's history.

    Attributes:
        dropouts: Why each client that did not complete the round failed, by name.
        holdout_accuracy: The accuracy on the clients' held-out faces, if they have any.
        dev: The metrics on the dev split, if there is one.
        val: The metrics on `--val`, if it was given.
        holdout: The metrics on the participants' held-out faces, if there is neither of those.
        train: The metrics on the participants' training faces, with `eval_train`.
        local_loss: The mean over the participants of their loss during local training.
    """

    round_number: Annotated[int, Field(alias="round")]
    dropouts: Annotated[dict[str, str], Field(alias="absent")]
    holdout_accuracy: Annotated[float | None, Field(alias="accuracy")]
    uploaded_bytes: int
    duration_seconds: Annotated[float, Field(alias="seconds")]
    participant_count: Annotated[int, Field(alias="sites")]
    dev: Annotated[ReportJson | None, OMIT_IF_NONE] = None
    val: Annotated[ReportJson | None, OMIT_IF_NONE] = None
    holdout: Annotated[ReportJson | None, OMIT_IF_NONE] = None
    train: Annotated[ReportJson | None, OMIT_IF_NONE] = None
    local_loss: Annotated[float | None, OMIT_IF_NONE] = None

    def get_report(self, evaluation_set: EvaluationSet) -> ReportJson:
        """Return what was measured on `evaluation_set`, which may be nothing."""
        clients_report = dict(self.holdout or {})
        if self.holdout_accuracy is not None:
            clients_report["accuracy"] = self.holdout_accuracy
        reports = {
            EvaluationSet.VAL: self.val,
            EvaluationSet.DEV: self.dev,
            EvaluationSet.CLIENTS: clients_report,
            EvaluationSet.TRAIN: self.train,
        }
        return reports[evaluation_set] or {}

    def get_metric(self, evaluation_set: EvaluationSet, name: str = "accuracy") -> float | None:
        """Return the scalar `name` on `evaluation_set`, or None if it was not measured."""
        return self.get_report(evaluation_set).get(name)

    def get_scalars(self, evaluation_set: EvaluationSet) -> dict[str, float]:
        """Return the measured scalars by name, with each class's recall and precision."""
        report = self.get_report(evaluation_set)
        scalars = {key: report[key] for key in _SCALAR_KEYS if report.get(key) is not None}
        confusion = report.get("confusion", [])
        for prefix, compute in (("recall", compute_recalls), ("precision", compute_precisions)):
            scalars |= {f"{prefix}_{name}": value for name, value in compute(confusion).items()}
        return scalars

    def get_all_scalars(self) -> dict[EvaluationSet, dict[str, float]]:
        """Return `get_scalars` of each evaluation set."""
        return {key: self.get_scalars(key) for key in EvaluationSet}


def compute_recalls(confusion: Sequence[Sequence[int]]) -> dict[str, float]:
    """Return the recall of each class that has a face, by the name of its label."""
    return {
        Label(index).name: row[index] / sum(row) for index, row in enumerate(confusion) if sum(row)
    }


def compute_precisions(confusion: Sequence[Sequence[int]]) -> dict[str, float]:
    """Return the precision of each class that is predicted, by the name of its label."""
    return compute_recalls(list(zip(*confusion, strict=True)))


@dataclass(frozen=True, kw_only=True)
class FinalMetrics:
    """The number of completed rounds, and the metrics after the last one."""

    completed_rounds: Annotated[int, Field(serialization_alias="rounds")]
    holdout_accuracy: Annotated[float | None, Field(serialization_alias="accuracy")]
    dev: ReportJson | None
    val: ReportJson | None

    @staticmethod
    def from_round(metrics: RoundMetrics) -> "FinalMetrics":
        """Take the values from a run's last round."""
        return FinalMetrics(
            completed_rounds=metrics.round_number,
            holdout_accuracy=metrics.holdout_accuracy,
            dev=metrics.dev,
            val=metrics.val,
        )


class DataSummaryJson(TypedDict):
    """The stored form of a `DataSummary`."""

    pictures: int
    faces: int
    labels_sha256: str


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """The keys of `metrics.json` that are read back. `parse_as` ignores the others.

    Attributes:
        identity: The digest of the run's data and settings.
        settings: The JSON form of the `SimulationConfig`.
        architecture: The JSON form of the trained model's config, which `start` or a search may
            have made different from `settings["model"]`.
        class_counts: Each client's number of training faces in each class, by name.
    """

    identity: str
    data: DataSummaryJson
    settings: dict[str, Any]
    architecture: dict[str, Any]
    hardware: str
    class_counts: Annotated[dict[str, list[int]], Field(alias="clients")]
    history: list[RoundMetrics]

    @property
    def last_round(self) -> RoundMetrics:
        """The metrics of the saved model's round."""
        return self.history[-1]
