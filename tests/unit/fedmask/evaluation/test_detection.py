import numpy as np
import pytest

from fedmask.common.schema import to_dict
from fedmask.evaluation.detection import (
    compute_detection_report,
    compute_miss_rate_and_f1,
    compute_recalled_mask,
)
from fedmask.vision.labels import Label
from tests.helpers.datasets import BOXES, LABELS, make_annotated_image, make_detections

BACKGROUND_BOX = [0, 80, 10, 90]


def test_class_agnostic_report_ignores_labels():
    detections = make_detections(BOXES, [0.9, 0.8], LABELS[::-1])
    report = compute_detection_report([(make_annotated_image(), detections)], by_class=False)
    assert to_dict(report) == pytest.approx(
        {"lamr": 0, "f1": 1, "ap": 1, "ap50": 1, "ap75": 1}, abs=1e-9
    )


def test_report_by_class_averages_present_classes():
    detections = make_detections(BOXES[:1], [0.9], LABELS[:1])
    results = [(make_annotated_image(), detections)]
    report = to_dict(compute_detection_report(results, by_class=True))
    assert report.pop("classes") == {
        "no_mask": {"ap": 0, "ap50": 0, "ap75": 0, "lamr": 1, "f1": 0},
        "mask": pytest.approx({"ap": 1, "ap50": 1, "ap75": 1, "lamr": 0, "f1": 1}, abs=1e-9),
    }
    assert report == pytest.approx(dict.fromkeys(["lamr", "f1", "ap", "ap50", "ap75"], 0.5))


def test_highest_score_is_matched_first():
    image = make_annotated_image(BOXES[:1], LABELS[:1])
    duplicates = make_detections([BOXES[0], BOXES[0]], [0.4, 0.9])
    assert compute_detection_report([(image, duplicates)], by_class=False).f1 == 1


def test_miss_rate_and_f1():
    """With 20 images, the false positive is allowed at the six thresholds above 0.05."""
    rates = compute_miss_rate_and_f1(
        np.array([0.4, 0.9, 0.8]), np.array([True, True, False]), face_count=4, image_count=20
    )
    assert rates.log_average_miss_rate == pytest.approx((0.75**3 * 0.5**6) ** (1 / 9))
    assert rates.f1 == pytest.approx(2 * 1 / (2 + 4))


@pytest.mark.parametrize(
    ("boxes", "by_class", "expected"),
    [
        (BOXES, False, [True, True]),
        (BOXES, True, [True, False]),
        ([BOXES[0], BOXES[0]], False, [True, False]),
        ([BACKGROUND_BOX, BOXES[1], BOXES[0]], False, [False, True]),
        ([], True, [False, False]),
    ],
)
def test_recalled_mask_uses_top_detections(boxes, by_class, expected):
    detections = make_detections(boxes, [1] * len(boxes), [Label.mask] * len(boxes))
    recalled = compute_recalled_mask(make_annotated_image(), detections, by_class=by_class)
    assert recalled.tolist() == expected
