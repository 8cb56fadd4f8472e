import numpy as np

from fedmask import Detections
from fedmask.vision.labels import UNLABELED

XYXY = np.array([[0.04, 0, 10, 10], [20, 20, 30, 30]], np.float32)


def test_unclassified_boxes_are_unlabeled():
    detections = Detections.from_boxes(XYXY)
    assert detections.label.tolist() == [UNLABELED] * 2
    assert detections.score.tolist() == [1, 1]
    assert np.isnan(detections.landmarks).all()


def test_indexing_and_concatenation_keep_rows_together():
    detections = Detections.from_boxes(
        XYXY, score=np.array([0.9, 0.8]), probabilities=np.eye(3)[[2, 1]]
    )
    assert Detections.concatenate([detections[1:], detections[:1]]).to_records() == [
        {"xyxy": [20, 20, 30, 30], "score": 0.8, "label": 1, "probabilities": [0, 1, 0]},
        {"xyxy": [0, 0, 10, 10], "score": 0.9, "label": 2, "probabilities": [0, 0, 1]},
    ]
