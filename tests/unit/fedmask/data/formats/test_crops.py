from pathlib import Path

import pytest

from fedmask.data.annotations import AnnotationFormat, RawAnnotation
from fedmask.data.file_index import FileIndex
from fedmask.data.formats.crops import read_crop_annotations


def list_class_names(root, names, box_annotations=(), class_map=None):
    index = FileIndex([Path(root, name) for name in names])
    annotations = read_crop_annotations(Path(root), index, box_annotations, class_map or {})
    return [name for annotation in annotations for name in annotation.class_names]


@pytest.mark.parametrize(
    ("root", "names", "expected"),
    [
        ("data", ["mask/incorrect/day1/a.jpg"], ["incorrect"]),
        ("with_mask", ["a.jpg"], ["with_mask"]),
        ("data", ["a.jpg"], []),
        ("data", ["train/cats/a.jpg"], ["cats"]),
        ("data", ["cats/a.jpg", "mask/b.jpg", "invalid.xml"], ["mask"]),
    ],
)
def test_class_directory_selection(root, names, expected):
    assert list_class_names(root, names) == expected


def test_mapped_name_is_a_known_class():
    assert list_class_names("data", ["N95/day1/a.jpg"], class_map={"n95": 1}) == ["N95"]


def test_directory_with_box_annotations_has_no_crops():
    annotation = RawAnnotation(
        Path("a.txt"), Path("data/mask/a.jpg"), AnnotationFormat.YOLO, [], []
    )
    names = ["mask/a.jpg", "mask/b.jpg", "no_mask/c.jpg", "cats/d.jpg"]
    assert list_class_names("data", names, [annotation]) == ["no_mask"]
