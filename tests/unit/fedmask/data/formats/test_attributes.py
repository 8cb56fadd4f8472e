import pytest

from fedmask.data.formats.attributes import resolve_face_class
from fedmask.vision.labels import Label
from tests.helpers.datasets import BOXES, make_coco, make_labelme, make_voc, read_only_image

VOC_ATTRIBUTES = (
    "<attributes><attribute><name>mask</name><value>True</value></attribute></attributes>"
)
COCO_FACE = {"image_id": 7, "category_id": 1, "bbox": [1, 1, 9, 9], "attributes": {"mask": True}}
LABELME_FACE = {"label": "face", "points": [[1, 1], [9, 9]], "flags": {"mask": True}}


@pytest.mark.parametrize(
    ("label", "attributes", "expected"),
    [
        ("Face", {"occluded": True, "kind": "with_mask"}, "with_mask"),
        ("face", {"mask": "yes"}, "mask"),
        ("face", {"has_mask": False}, "no_mask"),
        ("face", {"mask": "true", "incorrect": "true"}, "incorrect"),
        ("face", {"mask": "partial"}, "partial"),
        ("face", {"state": "__undefined__", "age": "adult"}, "face"),
        ("person", {"mask": "true"}, "person"),
    ],
)
def test_face_class(label, attributes, expected):
    assert resolve_face_class(label, attributes) == expected


@pytest.mark.parametrize(
    "files",
    [
        {"a.xml": make_voc(["face"], BOXES[:1]).replace("<bndbox>", f"{VOC_ATTRIBUTES}<bndbox>")},
        {"all.json": make_coco(categories=[{"id": 1, "name": "face"}], annotations=[COCO_FACE])},
        {"a.json": make_labelme(shapes=[LABELME_FACE])},
    ],
    ids=["voc", "coco", "labelme"],
)
def test_formats_apply_attributes(tmp_path, files):
    assert read_only_image(tmp_path, files).label.tolist() == [Label.mask]
