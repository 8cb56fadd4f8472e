import numpy as np

from fedmask.evaluation.categories import compute_category_scores, get_face_categories
from fedmask.vision.detections import Detections
from fedmask.vision.labels import UNLABELED, Label
from tests.helpers.datasets import make_annotated_image


def test_all_faces_have_one_category_without_classes():
    image = make_annotated_image(labels=[Label.incorrect, UNLABELED])
    assert get_face_categories(image, by_class=False).tolist() == [0, 0]


def test_category_score_is_box_score_times_probability():
    detections = Detections.from_boxes(
        np.zeros((1, 4)), score=np.array([0.5]), probabilities=np.array([[0.5, 0.25, 0.25]])
    )
    assert compute_category_scores(detections, by_class=True).tolist() == [[0.25, 0.125, 0.125]]
    assert compute_category_scores(detections, by_class=False).tolist() == [[0.5]]
