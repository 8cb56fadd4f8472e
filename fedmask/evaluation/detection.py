"""Detection metrics: COCO's average precision, the log-average miss rate and F1."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from fedmask.common.arrays import BoolArray, FloatArray
from fedmask.common.schema import OMIT_IF_NONE
from fedmask.data.annotations import AnnotatedImage
from fedmask.evaluation.categories import (
    ImageResult,
    compute_category_scores,
    get_face_categories,
    list_category_names,
)
from fedmask.evaluation.coco import AveragePrecision, compute_coco_report
from fedmask.vision.boxes import compute_iou_matrix
from fedmask.vision.detections import Detections

_MIN_MATCH_IOU = 0.5
_F1_MIN_SCORE = 0.5
_MIN_MISS_RATE = 1e-10  # keeps its logarithm finite
_FALSE_POSITIVES_PER_IMAGE = np.logspace(-2, 0, 9)  # Dollár et al. 2012, section 3.1


class MissRateAndF1(NamedTuple):
    """One category's log-average miss rate, and its F1 score for boxes that score at least 0.5."""

    log_average_miss_rate: float
    f1: float


@dataclass(frozen=True)
class ClassDetectionReport(AveragePrecision):
    """The detection metrics of one class."""

    log_average_miss_rate: Annotated[float, Field(serialization_alias="lamr")]
    f1: float


@dataclass(frozen=True)
class DetectionReport:
    """Detection metrics, averaged over the classes that the data has.

    Attributes:
        classes: The metrics of each of those classes; None if classes were ignored.
    """

    log_average_miss_rate: Annotated[float, Field(serialization_alias="lamr")]
    f1: float
    ap: float
    ap50: float
    ap75: float
    classes: Annotated[dict[str, ClassDetectionReport] | None, OMIT_IF_NONE] = None


class _Matches(NamedTuple):
    is_true_positive: BoolArray  # for each detection
    is_recalled: BoolArray  # for each annotated face


def compute_detection_report(results: Sequence[ImageResult], *, by_class: bool) -> DetectionReport:
    """Compare detections with the ground truth, which must have at least one face.

    With `by_class`, a box must also have the right class. Otherwise labels are ignored.
    """
    coco = compute_coco_report(results, by_class=by_class)
    names = list_category_names(by_class=by_class)
    classes = {}
    for name, average_precision in coco.by_category.items():
        rates = _compute_category_rates(results, names.index(name), by_class=by_class)
        classes[name] = ClassDetectionReport(**asdict(average_precision), **rates._asdict())
    miss_rates = [report.log_average_miss_rate for report in classes.values()]
    return DetectionReport(
        log_average_miss_rate=float(np.mean(miss_rates)),
        f1=float(np.mean([report.f1 for report in classes.values()])),
        ap=coco.mean.ap,
        ap50=coco.mean.ap50,
        ap75=coco.mean.ap75,
        classes=classes if by_class else None,
    )


def compute_recalled_mask(
    image: AnnotatedImage, detections: Detections, *, by_class: bool
) -> BoolArray:
    """Return, for each of an image's k faces, whether one of the top k detections matches it.

    `detections` must be sorted by falling score. With `by_class`, the label must match too.
    """
    top_detections = detections[: len(image.label)]
    iou = compute_iou_matrix(top_detections.xyxy, image.xyxy)
    if by_class:
        iou[top_detections.label[:, None] != image.label] = 0
    return _match_greedily(iou).is_recalled


def compute_miss_rate_and_f1(
    scores: FloatArray, is_true_positive: BoolArray, *, face_count: int, image_count: int
) -> MissRateAndF1:
    """Compute equations 22 and 23 of the AM-NFPN paper, for one class's boxes in any order."""
    ranked = is_true_positive[np.argsort(-scores, kind="stable")]
    miss_rates = 1 - np.append(0, ranked.cumsum()) / face_count
    false_positives_per_image = np.append(0, (~ranked).cumsum()) / image_count
    indices = np.searchsorted(false_positives_per_image, _FALSE_POSITIVES_PER_IMAGE, "right") - 1
    log_miss_rates = np.log(miss_rates[indices].clip(_MIN_MISS_RATE))

    above_threshold = is_true_positive[scores >= _F1_MIN_SCORE]
    return MissRateAndF1(
        log_average_miss_rate=float(np.exp(log_miss_rates.mean())),
        f1=float(2 * above_threshold.sum() / (len(above_threshold) + face_count)),
    )


def _compute_category_rates(
    results: Sequence[ImageResult], category: int, *, by_class: bool
) -> MissRateAndF1:
    scores = []
    is_true_positive = []
    face_count = 0
    for image, detections in results:
        face_xyxy = image.xyxy[get_face_categories(image, by_class=by_class) == category]
        image_scores = compute_category_scores(detections, by_class=by_class)[:, category]
        order = np.argsort(-image_scores, kind="stable")
        matches = _match_greedily(compute_iou_matrix(detections.xyxy[order], face_xyxy))
        scores.append(image_scores[order])
        is_true_positive.append(matches.is_true_positive)
        face_count += len(face_xyxy)
    return compute_miss_rate_and_f1(
        np.concatenate(scores),
        np.concatenate(is_true_positive),
        face_count=face_count,
        image_count=len(results),
    )


def _match_greedily(iou: FloatArray) -> _Matches:
    """Match each detection (row), in order, to the unmatched face (column) of highest IoU."""
    detection_count, face_count = iou.shape
    is_true_positive = np.zeros(detection_count, bool)
    is_recalled = np.zeros(face_count, bool)
    for row in np.flatnonzero((iou >= _MIN_MATCH_IOU).any(1)):
        available_iou = np.where(is_recalled, 0, iou[row])
        if available_iou.max() >= _MIN_MATCH_IOU:
            is_true_positive[row] = True
            is_recalled[available_iou.argmax()] = True
    return _Matches(is_true_positive, is_recalled)
