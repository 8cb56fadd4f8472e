from dataclasses import replace

import numpy as np
import pytest

from fedmask.common.errors import DataError
from fedmask.common.issues import IssueCollector
from fedmask.training.losses.classification import NON_FACE
from fedmask.training.non_faces import mine_non_faces, select_training_boxes
from fedmask.vision.boxes import compute_iou_matrix
from fedmask.vision.detections import Detections
from fedmask.vision.labels import UNLABELED

FACE = [20, 20, 60, 60]
FALSE_POSITIVE = [120, 80, 160, 120]


@pytest.mark.parametrize("seed", range(10))
def test_only_clear_faces_and_clear_non_faces_are_selected(wider_image, seed):
    image = replace(wider_image, xyxy=np.float32([FACE]))
    probably_unannotated = [100, 10, 140, 50]
    part_of_face = [50, 50, 90, 90]
    too_small = [180, 0, 190, 10]
    detections = Detections.from_boxes(
        np.float32([probably_unannotated, FACE, FALSE_POSITIVE, part_of_face, too_small]),
        score=np.float32([0.9, 0.4, 0.4, 0.4, 0.4]),
    )
    xyxy, labels = select_training_boxes(image, detections, np.random.default_rng(seed))

    assert xyxy[labels == UNLABELED].tolist() == [FACE]
    false_positive, *random_regions = non_faces = xyxy[labels == NON_FACE]
    assert false_positive.tolist() == FALSE_POSITIVE
    assert len(random_regions) <= 1
    assert not compute_iou_matrix(non_faces, image.xyxy).any()


def test_mining_stops_at_the_count(wider_image):
    faces = mine_non_faces([wider_image] * 100, 1, np.random.default_rng(0), IssueCollector())
    assert faces.label.tolist().count(NON_FACE) == 1


def test_images_with_mask_labels_are_not_mined(voc_image):
    with pytest.raises(DataError, match="non_faces=5"):
        mine_non_faces([voc_image] * 9, 5, np.random.default_rng(0), IssueCollector())
