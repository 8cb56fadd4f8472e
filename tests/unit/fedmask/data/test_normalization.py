import numpy as np
import pytest
from PIL import ExifTags, Image

from fedmask.data.annotations import AnnotationFormat, RawAnnotation
from fedmask.data.normalization import normalize_annotation
from fedmask.vision.images import read_image
from fedmask.vision.labels import Label
from tests.helpers.datasets import BOXES, IMAGE_SIZE, write_blank_image


@pytest.fixture
def image_path(tmp_path):
    write_blank_image(tmp_path / "a.jpg")
    return tmp_path / "a.jpg"


def normalize_boxes(image_path, boxes, class_names=None, **fields):
    annotation = RawAnnotation(
        source_path=image_path.with_suffix(".xml"),
        image_path=image_path,
        format=AnnotationFormat.VOC,
        class_names=class_names or ["mask"] * len(boxes),
        xyxy=boxes,
        **fields,
    )
    return normalize_annotation(annotation, {"mask": Label.mask, "cat": None})


def test_boxes_are_ordered_and_clipped(image_path):
    image = normalize_boxes(image_path, [[60, 50, 20, 10], [-5, 90, 300, 120]])
    assert image.xyxy.tolist() == [[20, 10, 60, 50], [0, 90, 200, 100]]
    assert image.xyxy.dtype == np.float32
    assert image.size_wh == IMAGE_SIZE


def test_empty_and_ignored_boxes_are_dropped_with_their_landmarks(image_path):
    image = normalize_boxes(
        image_path,
        [[5, 5, 5, 9], [300, 0, 400, 9], *BOXES],
        ["mask", "mask", "cat", "mask"],
        landmarks=[[float(index)] * 10 for index in range(4)],
    )
    assert image.xyxy.tolist() == BOXES[1:]
    assert image.label.tolist() == [Label.mask]
    assert image.landmarks.tolist() == [[[3, 3]] * 5]


@pytest.mark.parametrize("outlier", [600, -600, np.inf, np.nan])
def test_one_outlier_invalidates_landmarks_of_its_face(image_path, outlier):
    image = normalize_boxes(image_path, BOXES, landmarks=[[30.0] * 9 + [outlier], [599.0] * 10])
    assert np.isnan(image.landmarks[0]).all()
    assert (image.landmarks[1] == 599).all()


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_in_stored_orientation_follow_exif_rotation(image_path, orientation):
    stored = Image.new("RGB", IMAGE_SIZE)
    stored.paste("white", BOXES[0])
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored.save(image_path, exif=exif, quality=95)
    rows, columns = np.nonzero(read_image(image_path)[..., 0] > 128)
    upright_box = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]

    rotated = normalize_boxes(image_path, BOXES[:1], declared_size_wh=IMAGE_SIZE)
    unchanged = normalize_boxes(image_path, [upright_box], declared_size_wh=IMAGE_SIZE[::-1])
    assert rotated.xyxy.tolist() == unchanged.xyxy.tolist() == [upright_box]
