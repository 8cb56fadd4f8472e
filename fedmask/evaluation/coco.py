"""COCO's average precision (AP), computed by faster-coco-eval."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedmask.common.arrays import FloatArray
from fedmask.evaluation.categories import (
    ImageResult,
    compute_category_scores,
    get_face_categories,
    list_category_names,
)

_MAX_DETECTIONS = 100_000  # COCO's default of 100 for each image would truncate crowds.
_MAX_AREA = 1e12
# Indices into COCO's IoU thresholds, which are 0.5, 0.55, ..., 0.95.
_IOU_50_INDEX = 0
_IOU_75_INDEX = 5


@dataclass(frozen=True)
class AveragePrecision:
    """The AP averaged over the IoU thresholds 0.5 to 0.95, at IoU 0.5, and at IoU 0.75."""

    ap: float
    ap50: float
    ap75: float


@dataclass(frozen=True)
class CocoReport:
    """The AP of each category that the ground truth has, and their mean."""

    mean: AveragePrecision
    by_category: dict[str, AveragePrecision]


class _CocoBox(NamedTuple):
    image_index: int
    category: int
    xyxy: list[float]
    score: float


def compute_coco_report(results: Sequence[ImageResult], *, by_class: bool) -> CocoReport:
    """Compute COCO's AP for each class, or without `by_class` for all faces as one category."""
    names = list_category_names(by_class=by_class)
    ap_table = _compute_ap_table(
        _create_coco_document(_list_ground_truth(results, by_class=by_class), len(results), names),
        _create_coco_document(_list_predictions(results, by_class=by_class), len(results), names),
    )
    present = np.flatnonzero(ap_table[_IOU_50_INDEX] >= 0).tolist()
    return CocoReport(
        mean=_summarize_ap(ap_table[:, present]),
        by_category={names[category]: _summarize_ap(ap_table[:, category]) for category in present},
    )


def _list_ground_truth(results: Sequence[ImageResult], *, by_class: bool) -> Iterator[_CocoBox]:
    for image_index, (image, _) in enumerate(results):
        categories = get_face_categories(image, by_class=by_class)
        for xyxy, category in zip(image.xyxy.tolist(), categories.tolist(), strict=True):
            yield _CocoBox(image_index, category, xyxy, score=1.0)


def _list_predictions(results: Sequence[ImageResult], *, by_class: bool) -> Iterator[_CocoBox]:
    for image_index, (_, detections) in enumerate(results):
        scores = compute_category_scores(detections, by_class=by_class)
        for xyxy, box_scores in zip(detections.xyxy.tolist(), scores.tolist(), strict=True):
            for category, score in enumerate(box_scores):
                yield _CocoBox(image_index, category, xyxy, score)


def _create_coco_document(
    boxes: Iterator[_CocoBox], image_count: int, category_names: Sequence[str]
) -> dict[str, object]:
    """Create a document in COCO's JSON format, whose IDs start at 1."""
    annotations = []
    for annotation_id, box in enumerate(boxes, 1):
        left, top, right, bottom = box.xyxy
        width = right - left
        height = bottom - top
        annotations.append(
            {
                "id": annotation_id,
                "image_id": box.image_index + 1,
                "category_id": box.category + 1,
                "bbox": [left, top, width, height],
                "area": width * height,
                "score": box.score,
                "iscrowd": 0,
            }
        )
    return {
        "images": [{"id": index + 1} for index in range(image_count)],
        "categories": [
            {"id": index + 1, "name": name} for index, name in enumerate(category_names)
        ],
        "annotations": annotations,
    }


def _compute_ap_table(
    ground_truth: dict[str, object], predictions: dict[str, object]
) -> FloatArray:
    """Return the (IoU thresholds, categories) AP, which is -1 for a category without faces."""
    from faster_coco_eval import COCO, COCOeval_faster  # noqa: PLC0415 - classifiers do not need it

    evaluation = COCOeval_faster(COCO(ground_truth), COCO(predictions), "bbox")
    evaluation.params.maxDets = [_MAX_DETECTIONS]
    evaluation.params.areaRng = [[0, _MAX_AREA]]
    evaluation.params.areaRngLbl = ["all"]
    evaluation.evaluate()
    evaluation.accumulate()
    # The axes are IoU threshold, recall, category, area range and detection limit.
    precision = evaluation.eval["precision"]
    return np.asarray(precision[..., 0, 0].mean(1))


def _summarize_ap(ap_by_iou: FloatArray) -> AveragePrecision:
    return AveragePrecision(
        ap=float(ap_by_iou.mean()),
        ap50=float(ap_by_iou[_IOU_50_INDEX].mean()),
        ap75=float(ap_by_iou[_IOU_75_INDEX].mean()),
    )
