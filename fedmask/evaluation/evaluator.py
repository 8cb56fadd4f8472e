"""Evaluating a `MaskDetector` with every metric that a dataset's annotations support."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from fedmask.common.arrays import BoolArray, FloatArray, ImageArray
from fedmask.common.errors import DataError, ModelError
from fedmask.common.issues import IssueCollector
from fedmask.common.schema import OMIT_IF_NONE
from fedmask.data.annotations import AnnotatedImage, AnnotationFormat
from fedmask.data.class_mapping import ClassMap
from fedmask.data.decoding import map_images
from fedmask.data.loader import read_evaluation_dataset
from fedmask.data.scope import get_top_level_directory, list_dataset_files
from fedmask.data.validation import compute_size_band_masks
from fedmask.evaluation.classification import (
    MIN_EVALUATED_SIDE,
    ClassificationReport,
    compute_classification_report,
)
from fedmask.evaluation.detection import DetectionReport, compute_detection_report
from fedmask.evaluation.wider import compute_wider_ap, read_wider_subsets
from fedmask.inference.detector import MaskDetector
from fedmask.vision.boxes import get_shorter_sides
from fedmask.vision.detections import Detections
from fedmask.vision.labels import UNLABELED, Label

EVALUATION_MIN_SCORE = 0.05
"""The `min_score` for evaluation, which is low because average precision needs low-score boxes.

The boxes below it would take most of the time, and add 0.0001 to the AP on training images.
"""


@dataclass(frozen=True)
class SliceAccuracy:
    """The classifier's accuracy on a subset of the faces."""

    face_count: Annotated[int, Field(serialization_alias="faces")]
    accuracy: float


@dataclass(frozen=True)
class ClassifierReport:
    """The classifier's metrics on the annotated boxes.

    Attributes:
        overall: For the faces of at least `MIN_EVALUATED_SIDE` pixels; None if there are none.
            In JSON, its keys are at the level of `by_size`.
        by_size: For all faces, by size band.
        by_directory: For the same faces as `overall`, by the dataset's top-level directory.
    """

    overall: ClassificationReport | None
    by_size: dict[str, SliceAccuracy]
    by_directory: Annotated[dict[str, SliceAccuracy], Field(serialization_alias="by_folder")]

    @model_serializer(mode="wrap")
    def _flatten_overall(self, serialize: SerializerFunctionWrapHandler) -> dict[str, object]:
        fields = serialize(self)
        overall = fields.pop("overall") or {}
        return {**overall, **fields}


@dataclass(frozen=True)
class EvaluationReport:
    """The metrics of one evaluation. A section is None if the data or the model lacks its input.

    Attributes:
        wider: The AP of each WIDER FACE subset. It excludes all other sections.
        locator: For the boxes, regardless of their class.
        cascade: For the boxes and classes from a locator and a classifier.
        detector: The same, from one network that does both.
    """

    image_count: Annotated[int, Field(serialization_alias="pictures")]
    wider: Annotated[dict[str, float | None] | None, OMIT_IF_NONE] = None
    classifier: Annotated[ClassifierReport | None, OMIT_IF_NONE] = None
    locator: Annotated[DetectionReport | None, OMIT_IF_NONE] = None
    cascade: Annotated[DetectionReport | None, OMIT_IF_NONE] = None
    detector: Annotated[DetectionReport | None, OMIT_IF_NONE] = None


class _Prediction(NamedTuple):
    probabilities: FloatArray  # for the labeled boxes of the ground truth; none without a cascade
    detections: Detections | None  # None for a pre-cropped face


def evaluate_detector(
    detector: MaskDetector, root: Path, issues: IssueCollector, class_map: ClassMap | None = None
) -> EvaluationReport:
    """Evaluate `detector` on the dataset below `root`, and add skipped files to `issues`."""
    dataset = read_evaluation_dataset(root, class_map, keep_training_images=True)
    issues.extend(dataset.issues)
    if wider_report := evaluate_wider(detector.locate, root, dataset.images, issues):
        return wider_report

    has_crops = any(image.format is AnnotationFormat.CROPS for image in dataset.images)
    if has_crops and not detector.is_cascade:
        raise ModelError(
            f"{root}: a one-network detector needs boxes, not a directory for each class"
        )
    predictions = _predict_all(partial(_predict_image, detector), dataset.images, issues)
    classifier_report = _evaluate_classifier(root, predictions) if detector.is_cascade else None
    locator_report, by_class_report = _evaluate_detections(predictions)
    return EvaluationReport(
        image_count=len(predictions),
        classifier=classifier_report,
        locator=locator_report,
        cascade=by_class_report if detector.is_cascade else None,
        detector=None if detector.is_cascade else by_class_report,
    )


def evaluate_wider(
    locate: Callable[[ImageArray], Detections],
    root: Path,
    images: Sequence[AnnotatedImage],
    issues: IssueCollector,
) -> EvaluationReport | None:
    """Evaluate `locate` by WIDER FACE's protocol, on the `images` that are in its validation set.

    `locate` must sort its detections by falling score. Returns None if there are no such images,
    or if `root` lacks the official ground truth.
    """
    subsets = read_wider_subsets(list_dataset_files(root))
    if not subsets:
        return None
    validation_images = [
        image for image in images if all(image.path.stem in subset for subset in subsets.values())
    ]
    if not validation_images:
        return None
    results = _predict_all(lambda _, bgr: locate(bgr), validation_images, issues)
    detections_by_stem = {image.path.stem: detections for image, detections in results}
    return EvaluationReport(
        image_count=len(detections_by_stem),
        wider={
            name: compute_wider_ap(subset, detections_by_stem) for name, subset in subsets.items()
        },
    )


def _predict_all[T](
    predict: Callable[[AnnotatedImage, ImageArray], T],
    images: Sequence[AnnotatedImage],
    issues: IssueCollector,
) -> list[tuple[AnnotatedImage, T]]:
    results = list(map_images(predict, images, "Evaluating", issues))
    if not results:
        raise DataError("none of the images could be read")
    return results


def _predict_image(detector: MaskDetector, image: AnnotatedImage, bgr: ImageArray) -> _Prediction:
    if not detector.is_cascade:
        return _Prediction(np.empty((0, len(Label))), detector(bgr))
    classified = detector.classify(bgr, image.xyxy[image.label != UNLABELED])
    detections = None if image.format is AnnotationFormat.CROPS else detector(bgr)
    return _Prediction(classified.probabilities, detections)


def _evaluate_detections(
    predictions: Sequence[tuple[AnnotatedImage, _Prediction]],
) -> tuple[DetectionReport | None, DetectionReport | None]:
    """Return the class-agnostic report, and the report by class if every face has a label."""
    results = [
        (image, prediction.detections)
        for image, prediction in predictions
        if prediction.detections is not None
    ]
    if not any(len(image.label) for image, _ in results):
        return None, None
    locator_report = compute_detection_report(results, by_class=False)
    if any((image.label == UNLABELED).any() for image, _ in results):
        return locator_report, None
    return locator_report, compute_detection_report(results, by_class=True)


def _evaluate_classifier(
    root: Path, predictions: Sequence[tuple[AnnotatedImage, _Prediction]]
) -> ClassifierReport | None:
    """Compute the classifier's metrics, or return None if no face has a label."""
    images = [image for image, _ in predictions]
    all_labels = np.concatenate([image.label for image in images])
    is_labeled = all_labels != UNLABELED
    if not is_labeled.any():
        return None
    labels = all_labels[is_labeled]
    shorter_sides = get_shorter_sides(np.concatenate([image.xyxy for image in images]))[is_labeled]
    probabilities = np.concatenate([prediction.probabilities for _, prediction in predictions])
    is_correct = probabilities.argmax(1) == labels
    is_evaluated = shorter_sides >= MIN_EVALUATED_SIDE

    overall = None
    if is_evaluated.any():
        overall = compute_classification_report(labels[is_evaluated], probabilities[is_evaluated])
    directory_masks = {
        name: is_in_directory[is_labeled] & is_evaluated
        for name, is_in_directory in _compute_directory_masks(root, images).items()
    }
    return ClassifierReport(
        overall=overall,
        by_size=_compute_slice_accuracies(is_correct, compute_size_band_masks(shorter_sides)),
        by_directory=_compute_slice_accuracies(is_correct, directory_masks),
    )


def _compute_directory_masks(root: Path, images: Sequence[AnnotatedImage]) -> dict[str, BoolArray]:
    """Return, for "." and each top-level directory of `root`, which of all faces are in it."""
    image_directories = [get_top_level_directory(root, image.path) for image in images]
    face_directories = np.repeat(image_directories, [len(image.label) for image in images])
    return {name: face_directories == name for name in sorted(set(image_directories))}


def _compute_slice_accuracies(
    is_correct: BoolArray, slice_masks: Mapping[str, BoolArray]
) -> dict[str, SliceAccuracy]:
    return {
        name: SliceAccuracy(int(is_in_slice.sum()), float(is_correct[is_in_slice].mean()))
        for name, is_in_slice in slice_masks.items()
        if is_in_slice.any()
    }
