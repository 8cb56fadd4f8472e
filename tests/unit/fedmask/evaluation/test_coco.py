from dataclasses import astuple

import pytest

from fedmask.evaluation.coco import compute_coco_report
from fedmask.vision.labels import Label
from tests.helpers.datasets import make_annotated_image, make_detections

FIRST_BOX = [0, 0, 10, 10]
SECOND_BOX = [20, 0, 30, 10]


def test_average_precision_by_class():
    labels = [Label.no_mask, Label.mask]
    box_with_iou_62 = [20, 0, 30, 6.2]
    results = [
        (
            make_annotated_image([FIRST_BOX, SECOND_BOX], labels),
            make_detections([FIRST_BOX, box_with_iou_62], [0.5, 0.5], labels),
        ),
        (make_annotated_image([], []), make_detections([FIRST_BOX], [0.9], [Label.no_mask])),
    ]
    report = compute_coco_report(results, by_class=True)
    assert {name: astuple(ap) for name, ap in report.by_category.items()} == {
        "no_mask": pytest.approx((0.5, 0.5, 0.5)),
        "mask": pytest.approx((0.3, 1, 0)),
    }
    assert report.mean.ap50 == pytest.approx(0.75)


@pytest.mark.parametrize(("detection_count", "expected_ap"), [(300, 1), (0, 0)])
def test_detections_are_not_limited_to_100(detection_count, expected_ap):
    boxes = [[20 * index, 0, 20 * index + 9, 9] for index in range(300)]
    image = make_annotated_image(boxes, [Label.mask] * 300)
    detections = make_detections(boxes, [1] * 300)[:detection_count]
    report = compute_coco_report([(image, detections)], by_class=False)
    assert report.mean.ap == pytest.approx(expected_ap)
