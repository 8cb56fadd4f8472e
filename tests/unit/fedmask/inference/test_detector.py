import numpy as np
import pytest

from fedmask import Label, MaskDetector
from fedmask.common.errors import ConfigError, DataError
from fedmask.data.sample import read_portrait
from fedmask.vision.boxes import compute_iou_matrix

PORTRAIT_FACE = np.array([[170, 100, 355, 335]], float)


def test_portrait(detector):
    faces = detector(read_portrait())
    assert faces.label.tolist() == [Label.no_mask]
    assert compute_iou_matrix(faces.xyxy, PORTRAIT_FACE) > 0.6
    assert faces.probabilities.sum() == pytest.approx(1)
    left_eye, right_eye, nose = faces.landmarks[0, :3]
    assert left_eye[0] < nose[0] < right_eye[0]


def test_locate_does_not_classify(detector):
    assert detector.is_cascade
    assert detector.locate(read_portrait()).probabilities.shape == (1, 0)


@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 3000, 3), (480, 640), (9, 9, 1), (50, 50, 4)])
def test_blank_images_give_empty_detections(detector, shape):
    faces = detector(np.zeros(shape, np.uint8))
    assert faces.xyxy.shape == (0, 4)
    assert faces.probabilities.shape == (0, 3)
    assert faces.label.shape == (0,)


def test_classify_sorts_corners_and_spans_batches(detector):
    faces = detector.classify(read_portrait(), [[355, 335, 170, 100]] * 65)
    np.testing.assert_array_equal(faces.xyxy, PORTRAIT_FACE.repeat(65, 0))
    assert faces.label.tolist() == [Label.no_mask] * 65
    assert (faces.score == 1).all()


def test_classify_without_boxes(detector):
    assert detector.classify(read_portrait(), []).probabilities.shape == (0, 3)


@pytest.mark.parametrize(
    "image",
    [
        None,
        "a.jpg",
        np.zeros((9, 9, 3)),
        np.zeros((0, 9, 3), np.uint8),
        np.zeros(9, np.uint8),
        np.zeros((9, 9, 2), np.uint8),
    ],
)
def test_invalid_images_are_rejected(detector, image):
    with pytest.raises(DataError, match="expected"):
        detector(image)


@pytest.mark.parametrize("xyxy", [[[1, 2, 3]], [[0, 0, np.nan, 5]], [[900, 0, 950, 50]]])
def test_invalid_boxes_are_rejected(detector, xyxy):
    with pytest.raises(DataError):
        detector.classify(read_portrait(), xyxy)


@pytest.mark.parametrize(
    ("name", "value"),
    [("min_score", 1.5), ("threads", 0), ("threads", 1.5), ("side", 31), ("side", 4097)],
)
def test_out_of_range_arguments_are_rejected(name, value):
    with pytest.raises(ConfigError, match=f"{name}={value}"):
        MaskDetector(**{name: value})
