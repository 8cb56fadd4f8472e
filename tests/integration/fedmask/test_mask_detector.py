import numpy as np
import pytest

from fedmask import MaskDetector, weights
from fedmask.data.sample import read_portrait
from fedmask.vision.boxes import compute_iou_matrix
from fedmask.vision.images import read_image, resize_image
from tests.helpers.torch import DEVICES


@pytest.fixture
def eight_faces(sample_directory):
    return read_image(sample_directory / "crowd-000.jpg")


def test_default_side_detects_the_small_faces_of_a_1080p_crowd(detector):
    crowd = np.tile(resize_image(read_portrait(), (48, 54)), (20, 40, 1))
    assert crowd.shape == (1080, 1920, 3)
    assert len(detector(crowd)) == 800


@pytest.mark.parametrize("side", [100, 640, 2400])
def test_default_side_detects_a_face_that_fills_the_image(detector, side):
    close_up = read_portrait()[80:360, 125:405]
    expected_xyxy = np.array([[45, 20, 230, 255]]) * side / len(close_up)
    faces = detector(resize_image(close_up, (side, side)))
    assert len(faces) == 1
    assert compute_iou_matrix(faces.xyxy, expected_xyxy) > 0.6


def test_classify_keeps_the_box_order_and_matches_the_cascade(detector, eight_faces):
    faces = detector(eight_faces)
    assert len(faces) == 8
    reversed_faces = detector.classify(eight_faces, faces.xyxy[::-1].tolist())
    np.testing.assert_allclose(reversed_faces.probabilities[::-1], faces.probabilities, atol=1e-5)


@pytest.mark.parametrize("device", DEVICES)
def test_float_models_agree_with_the_int8_models(detector, eight_faces, device):
    float_detector = MaskDetector(model=[weights.CLASSIFIER, weights.LOCATOR], device=device)
    float_faces = float_detector(eight_faces)
    int8_faces = detector(eight_faces)
    iou = compute_iou_matrix(float_faces.xyxy, int8_faces.xyxy)
    assert (iou.max(1) > 0.85).sum() == len(int8_faces) == 8
    assert (float_faces.label == int8_faces.label[iou.argmax(1)]).sum() >= 7
