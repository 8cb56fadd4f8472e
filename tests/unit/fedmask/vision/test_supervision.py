import sys

import numpy as np
import pytest

from fedmask import Detections, FedmaskError

XYXY = np.array([[4, 4, 20, 20], [30, 8, 50, 28]], np.float32)


def test_classified_faces_can_be_filtered_and_annotated():
    import supervision  # noqa: PLC0415 - slow to import

    probabilities = np.array([[0.1, 0.2, 0.7], [0.9, 0.1, 0]])
    faces = Detections.from_boxes(XYXY, score=np.array([0.75, 0.5]), probabilities=probabilities)

    converted = faces.to_supervision()

    np.testing.assert_array_equal(converted.xyxy, XYXY)
    assert converted.class_id.tolist() == [2, 0]
    assert converted["class_name"].tolist() == ["incorrect", "no_mask"]
    np.testing.assert_array_equal(
        converted[converted.confidence > 0.6]["probabilities"], probabilities[:1]
    )
    assert supervision.BoxAnnotator().annotate(np.zeros((32, 64, 3), np.uint8), converted).any()
    assert not np.shares_memory(converted.xyxy, faces.xyxy)


@pytest.mark.parametrize("count", [0, 2])
def test_unclassified_faces_have_one_class(count):
    converted = Detections.from_boxes(XYXY[:count]).to_supervision()
    assert converted.class_id.tolist() == [0] * count
    assert converted["class_name"].tolist() == ["face"] * count


def test_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "supervision", None)
    with pytest.raises(FedmaskError, match="pip install supervision"):
        Detections.from_boxes(XYXY).to_supervision()
