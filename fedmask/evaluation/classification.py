"""Classification metrics. `labels` are (n,) actual classes, and `probabilities` are (n, 3)."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from fedmask.common.arrays import BoolArray, FloatArray, IntArray
from fedmask.vision.labels import Label

MIN_EVALUATED_SIDE = 16
"""Classifier metrics count the faces whose shorter side has at least this many pixels."""

_CALIBRATION_BIN_COUNT = 10
_MIN_PROBABILITY = 1e-30  # avoids 0 / 0 when two classes are renormalized


@dataclass(frozen=True)
class ClassificationReport:
    """A classifier's metrics. Means over classes include only the classes that the data has.

    Attributes:
        mean_ap: The mean of each class's one-versus-rest average precision.
        binary_mean_ap: The same without the class `incorrect`; None if all faces have that class.
        loss: The mean cross entropy.
        confusion: Counts, with a row for each actual and a column for each predicted class.
    """

    face_count: Annotated[int, Field(serialization_alias="faces")]
    accuracy: float
    macro_f1: float
    mean_ap: Annotated[float | None, Field(serialization_alias="map")]
    binary_mean_ap: Annotated[float | None, Field(serialization_alias="map_mask_vs_no_mask")]
    calibration_error: float
    loss: float
    confusion: list[list[int]]


def compute_classification_report(
    labels: IntArray, probabilities: FloatArray
) -> ClassificationReport:
    """Compute all classification metrics, for at least one face."""
    confusion = compute_confusion_matrix(labels, probabilities.argmax(1))
    return ClassificationReport(
        face_count=len(labels),
        accuracy=float(confusion.trace() / confusion.sum()),
        macro_f1=compute_macro_f1(confusion),
        mean_ap=_compute_mean_ap(labels, probabilities),
        binary_mean_ap=_compute_binary_mean_ap(labels, probabilities),
        calibration_error=compute_calibration_error(labels, probabilities),
        loss=_compute_cross_entropy(labels, probabilities),
        confusion=confusion.tolist(),
    )


def compute_confusion_matrix(labels: IntArray, predictions: IntArray) -> IntArray:
    """Return (3, 3) counts, with a row for each actual and a column for each predicted class."""
    class_count = len(Label)
    counts = np.bincount(labels * class_count + predictions, minlength=class_count**2)
    return counts.reshape(class_count, class_count)


def compute_macro_f1(confusion: IntArray) -> float:
    """Return the mean F1 score of the classes that have at least one face."""
    actual_counts = confusion.sum(1)
    predicted_counts = confusion.sum(0)
    is_present = actual_counts > 0
    true_positives = confusion.diagonal()[is_present]
    return float(np.mean(2 * true_positives / (predicted_counts + actual_counts)[is_present]))


def compute_average_precision(is_positive: BoolArray, scores: FloatArray) -> float:
    """Return the mean precision at the score of each positive. Tied scores are one threshold."""
    thresholds = scores[is_positive]
    true_positives = count_scores_at_least(thresholds, thresholds)
    return float(np.mean(true_positives / count_scores_at_least(scores, thresholds)))


def count_scores_at_least(scores: FloatArray, thresholds: FloatArray) -> IntArray:
    """Return, for each threshold, the number of `scores` that are not below it."""
    return len(scores) - np.searchsorted(np.sort(scores), thresholds)


def compute_calibration_error(labels: IntArray, probabilities: FloatArray) -> float:
    """Return the expected calibration error over ten bins (Guo et al. 2017, equation 3)."""
    confidences = probabilities.max(1)
    correctness = (probabilities.argmax(1) == labels).astype(confidences.dtype)
    bins = (confidences * _CALIBRATION_BIN_COUNT).astype(int).clip(max=_CALIBRATION_BIN_COUNT - 1)
    bin_gaps = np.bincount(bins, weights=correctness - confidences)
    return float(np.abs(bin_gaps).sum() / len(labels))


def _compute_cross_entropy(labels: IntArray, probabilities: FloatArray) -> float:
    likelihoods = probabilities[np.arange(len(labels)), labels]
    return float(-np.log(likelihoods.clip(_MIN_PROBABILITY)).mean())


def _compute_mean_ap(labels: IntArray, probabilities: FloatArray) -> float | None:
    class_aps = [
        compute_average_precision(labels == label, probabilities[:, label])
        for label in np.unique(labels)
    ]
    return float(np.mean(class_aps)) if class_aps else None


def _compute_binary_mean_ap(labels: IntArray, probabilities: FloatArray) -> float | None:
    is_binary = labels != Label.incorrect
    weights = probabilities[is_binary, : Label.incorrect].astype(np.float64) + _MIN_PROBABILITY
    return _compute_mean_ap(labels[is_binary], weights / weights.sum(1, keepdims=True))
