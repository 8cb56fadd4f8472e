import json

import numpy as np
import pytest

from fedmask.data.formats.documents import read_json_annotations
from fedmask.vision.labels import Label
from tests.helpers.datasets import (
    BOXES,
    make_label_studio,
    make_label_studio_result,
    read_only_image,
    run_format_reader,
)

MASK = {"result": [make_label_studio_result()]}
NO_MASK = {"result": [make_label_studio_result(rectanglelabels=["no_mask"])]}


def read_document(root, text, image_name="a.jpg"):
    files = {"project.json": text, image_name: ""}
    annotations, issues = run_format_reader(read_json_annotations, root, files)
    assert not issues
    return annotations


@pytest.mark.parametrize(
    ("url", "image_name"),
    [
        ("/data/upload/3/0a1b2c3d-b.jpg", "images/0a1b2c3d-b.jpg"),
        ("/data/upload/3/0a1b2c3d-my_photo_1.jpg", "images/my photo (1).jpg"),
        ("/data/local-files/?d=day%201/a.jpg", "day 1/a.jpg"),
        ("s3://bucket/b%C3%A4r.png?signature=x.jpg", "bär.png"),
    ],
)
def test_image_urls(tmp_path, url, image_name):
    (annotation,) = read_document(tmp_path, make_label_studio(url), image_name)
    assert annotation.image_path == tmp_path / image_name


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ([NO_MASK, MASK], [["mask"]]),
        ([MASK | {"updated_at": "2025"}, NO_MASK | {"updated_at": "2024"}], [["mask"]]),
        ([MASK | {"ground_truth": True}, NO_MASK], [["mask"]]),
        ([MASK, NO_MASK | {"was_cancelled": True}], [["mask"]]),
        ([{"result": []}], [[]]),
        ([{"result": [{"value": {"choices": ["mask"]}}]}], []),
        ([], []),
    ],
)
def test_annotation_selection(tmp_path, annotations, expected):
    text = make_label_studio(annotations=annotations, predictions=[NO_MASK])
    assert [entry.class_names for entry in read_document(tmp_path, text)] == expected


@pytest.mark.parametrize(
    "results",
    [
        [make_label_studio_result(x=30, rotation=90)],
        [{"value": {"points": [[10, 10], [30, 20], [15, 50]], "polygonlabels": ["mask"]}}],
        [{"value": {"x": 20, "y": 30, "radiusX": 10, "radiusY": 20, "ellipselabels": ["mask"]}}],
        [
            make_label_studio_result(rectanglelabels=["Face"]) | {"id": "a"},
            {"id": "a", "value": {"choices": ["mask"]}},
            {"type": "relation", "from_id": "a", "to_id": "a"},
        ],
    ],
    ids=["rotated", "polygon", "ellipse", "choices"],
)
def test_regions(tmp_path, results):
    text = make_label_studio(annotations=[{"result": results}])
    image = read_only_image(tmp_path, {"project.json": text})
    np.testing.assert_allclose(image.xyxy, BOXES[:1], atol=1e-4)
    assert image.label.tolist() == [Label.mask]


def test_json_min(tmp_path):
    task = {"image": "/data/upload/1/a.jpg", "label": [make_label_studio_result()["value"]]}
    image = read_only_image(tmp_path, {"project.json": json.dumps([task])})
    np.testing.assert_allclose(image.xyxy, BOXES[:1], atol=1e-4)
