"""Generated annotation files: valid ones are read exactly, and invalid ones are reported.

Each dataset also has a control image with a fixed annotation, which must always be read.
"""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedmask.data.class_mapping import UnknownClassError
from fedmask.data.loader import read_dataset
from fedmask.vision.labels import UNLABELED, Label
from tests.helpers.datasets import (
    BOXES,
    CSV_ROWS,
    IMAGE_SIZE,
    LABELS,
    YOLO_ROWS,
    list_errors,
    make_coco,
    make_cvat,
    make_label_studio,
    make_labelme,
    make_voc,
    write_blank_image,
    write_files,
)
from tests.helpers.mutation import mutate_text

LABELS_BY_SPELLING = {
    "no_mask": Label.no_mask,
    "Without Mask": Label.no_mask,
    "mask": Label.mask,
    "FACE-MASK": Label.mask,
    "mask_weared_incorrect": Label.incorrect,
}


@dataclass(frozen=True)
class Face:
    class_name: str
    xyxy: list[int]
    landmarks: list[tuple[int, int]]

    @property
    def xywh(self):
        left, top, right, bottom = self.xyxy
        return [left, top, right - left, bottom - top]


@dataclass(frozen=True)
class GroundTruth:
    """The content of `a.jpg`. `class_names` is the class list of the formats that have one."""

    size_wh: tuple[int, int]
    class_names: list[str]
    faces: list[Face]


@st.composite
def generate_ground_truth(draw, min_face_count=0):
    width, height = draw(st.tuples(st.integers(1, 300), st.integers(1, 300)))
    class_names = draw(st.permutations(list(LABELS_BY_SPELLING)))
    x_values = st.integers(0, width)
    y_values = st.integers(0, height)
    faces = []
    for _ in range(draw(st.integers(min_face_count, 4))):
        left, right = sorted(draw(st.sets(x_values, min_size=2, max_size=2)))
        top, bottom = sorted(draw(st.sets(y_values, min_size=2, max_size=2)))
        landmarks = draw(st.lists(st.tuples(x_values, y_values), min_size=5, max_size=5))
        faces.append(
            Face(draw(st.sampled_from(class_names)), [left, top, right, bottom], landmarks)
        )
    return GroundTruth((width, height), class_names, faces)


# Each serializer writes the faces of `truth` with the given box values, which may be invalid.


def serialize_voc(truth, boxes):
    return {"a.xml": make_voc([face.class_name for face in truth.faces], boxes, truth.size_wh)}


def serialize_coco(truth, boxes):
    width, height = truth.size_wh
    document = make_coco(
        images=[{"id": 7, "file_name": "a.jpg", "width": width, "height": height}],
        categories=[{"id": index, "name": name} for index, name in enumerate(truth.class_names)],
        annotations=[
            {"image_id": 7, "category_id": truth.class_names.index(face.class_name), "bbox": box}
            for face, box in zip(truth.faces, boxes, strict=True)
        ],
    )
    return {"all.json": document}


def serialize_yolo(truth, boxes):
    rows = [
        [truth.class_names.index(face.class_name), *box]
        for face, box in zip(truth.faces, boxes, strict=True)
    ]
    return {"a.txt": format_rows(rows), "data.yaml": f"names: {truth.class_names}"}


def serialize_wider(truth, boxes):
    rows = [[*box, 0, 0, 0, 0, 0, 0] for box in boxes]
    return {"x_bbx_gt.txt": format_rows([["a.jpg"], [len(rows)], *rows])}


def serialize_retinaface(truth, boxes):
    rows = [
        [*box, *(f"{x} {y} 0.0" for x, y in face.landmarks), 0.9]
        for face, box in zip(truth.faces, boxes, strict=True)
    ]
    return {"label.txt": format_rows([["# a.jpg"], *rows])}


SERIALIZERS = {
    "voc": serialize_voc,
    "coco": serialize_coco,
    "yolo": serialize_yolo,
    "wider": serialize_wider,
    "retinaface": serialize_retinaface,
}


def format_rows(rows):
    return "".join(" ".join(map(str, row)) + "\n" for row in rows)


def encode_box(format_name, face, size_wh):
    """Return the four values by which the format states the box of `face`."""
    if format_name == "voc":
        return list(face.xyxy)
    if format_name == "yolo":
        left, top, width, height = face.xywh
        pixel_values = np.array([left + width / 2, top + height / 2, width, height])
        return (pixel_values / np.tile(size_wh, 2)).tolist()
    return face.xywh


def read_with_control(files, size_wh=IMAGE_SIZE):
    """Read `files` with `a.jpg` and the control. Return `a.jpg`'s image or None, and the issues."""
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        write_blank_image(root / "a.jpg", size_wh)
        write_blank_image(root / "control/control.jpg")
        write_files(root, {"control/control.xml": make_voc(), **files})
        dataset = read_dataset(root)
    images = {image.path.name: image for image in dataset.images}
    assert images["control.jpg"].xyxy.tolist() == BOXES
    assert images["control.jpg"].label.tolist() == LABELS
    return images.get("a.jpg"), dataset.issues


@pytest.mark.parametrize("format_name", SERIALIZERS)
@given(truth=generate_ground_truth(), newline=st.sampled_from(["\n", "\r\n"]))
def test_valid_file_is_read_exactly(format_name, truth, newline):
    boxes = [encode_box(format_name, face, truth.size_wh) for face in truth.faces]
    files = SERIALIZERS[format_name](truth, boxes)
    files = {name: text.replace("\n", newline) for name, text in files.items()}
    image, issues = read_with_control(files, truth.size_wh)

    assert not issues
    assert image.size_wh == truth.size_wh
    expected_xyxy = np.reshape([face.xyxy for face in truth.faces], (-1, 4))
    np.testing.assert_allclose(image.xyxy, expected_xyxy, atol=1e-4)
    if format_name in ("wider", "retinaface"):
        assert image.label.tolist() == [UNLABELED] * len(truth.faces)
    else:
        assert image.label.tolist() == [LABELS_BY_SPELLING[face.class_name] for face in truth.faces]
    expected_landmarks = np.reshape([face.landmarks for face in truth.faces], (-1, 5, 2))
    if format_name != "retinaface":
        expected_landmarks = np.full(expected_landmarks.shape, np.nan)
    np.testing.assert_array_equal(image.landmarks, expected_landmarks)


@pytest.mark.parametrize("format_name", SERIALIZERS)
@given(
    truth=generate_ground_truth(min_face_count=1),
    invalid_value=st.sampled_from(["x", "nan", "inf", "-1e999", "1.2.3", "[]", None]),
    data=st.data(),
)
def test_invalid_coordinate_is_an_error(format_name, truth, invalid_value, data):
    boxes = [encode_box(format_name, face, truth.size_wh) for face in truth.faces]
    face_index = data.draw(st.integers(0, len(boxes) - 1))
    boxes[face_index][data.draw(st.integers(0, 3))] = invalid_value
    files = SERIALIZERS[format_name](truth, boxes)
    image, issues = read_with_control(files, truth.size_wh)

    assert image is None
    (message,) = list_errors(issues)
    assert next(iter(files)) in message


@pytest.mark.parametrize(
    ("name", "text"), [("a.xml", make_voc()), ("all.json", make_coco())], ids=["voc", "coco"]
)
@given(data=st.data())
def test_truncated_document_is_an_error(name, text, data):
    image, issues = read_with_control({name: text[: data.draw(st.integers(0, len(text) - 1))]})
    assert image is None
    (message,) = list_errors(issues)
    assert name in message


def assert_valid_or_reported(files):
    """Assert that `a.jpg` has valid faces, or else that its absence is reported."""
    try:
        image, issues = read_with_control(files)
    except UnknownClassError as error:
        reported_names = {occurrence.source_path.name for occurrence in error.occurrences}
        assert reported_names
        assert reported_names <= files.keys()
        return
    if image is None:
        assert issues
        return
    assert (image.xyxy[:, 2:] > image.xyxy[:, :2]).all()
    assert ((image.xyxy >= 0) & (image.xyxy <= np.tile(IMAGE_SIZE, 2))).all()
    assert len(image.xyxy) == len(image.label) == len(image.landmarks)
    assert set(image.label) <= {UNLABELED, *Label}
    assert not np.isinf(image.landmarks).any()


YOLO_FILES = {"a.txt": YOLO_ROWS, "data.yaml": "names:\n  0: mask\n  1: no_mask\n"}
VALID_FILES = {
    "a.xml": make_voc(),
    "all.json": make_coco(),
    "label.txt": "# a.jpg\n20 10 40 40" + " 30.0 20.0 0.0" * 5 + " 0.9\n",
    "x_bbx_gt.txt": "a.jpg\n1\n20 10 40 40 0 0 0 0 0 0\n",
    **YOLO_FILES,
}


@pytest.mark.parametrize("name", VALID_FILES)
@settings(max_examples=150)
@given(data=st.data())
def test_mutated_file_is_valid_or_reported(name, data):
    other_files = YOLO_FILES if name in YOLO_FILES else {}
    assert_valid_or_reported(other_files | {name: data.draw(mutate_text(VALID_FILES[name]))})


TOOL_EXPORTS = {
    "cvat.xml": make_cvat(),
    "project.json": json.dumps(json.loads(make_label_studio())),
    "a.json": json.dumps(json.loads(make_labelme())),
    "all.csv": CSV_ROWS,
}


@pytest.mark.parametrize("name", TOOL_EXPORTS)
@settings(max_examples=40)
@given(data=st.data())
def test_mutated_export_is_valid_or_reported(name, data):
    assert_valid_or_reported({name: data.draw(mutate_text(TOOL_EXPORTS[name]))})


@pytest.mark.parametrize(
    "value",
    [None, True, -1, 1e308, 10**400, "", "\0", [], [[]], {}],
    ids=lambda value: ascii(value)[:8],
)
def test_coco_with_any_value_in_any_field(value):
    for table, rows in json.loads(make_coco()).items():
        assert_valid_or_reported({"a.json": make_coco(**{table: value})})
        for key in rows[0]:
            for field_value in (value, [value] * 4):
                changed_rows = [rows[0] | {key: field_value}, *rows[1:]]
                assert_valid_or_reported({"a.json": make_coco(**{table: changed_rows})})
