from pathlib import Path

import pytest

from fedmask.data.file_index import AmbiguousImageError, FileIndex


def create_index(*names):
    return FileIndex([Path(name) for name in names])


def test_paths_are_listed_by_suffix():
    index = create_index("a.TXT", "b.xml", "c.JPG", "d.txt")
    assert index.list_paths(".xml", ".txt") == [Path("b.xml"), Path("a.TXT"), Path("d.txt")]
    assert index.image_paths == [Path("c.JPG")]


@pytest.mark.parametrize(
    ("annotation", "reference", "expected", "other"),
    [
        pytest.param("a.xml", " A.jpg ", "x/a.png", "b.jpg", id="case_and_suffix"),
        pytest.param("a.xml", "é.jpg", "e\u0301.jpg", "e.jpg", id="decomposed_accent"),
        pytest.param("a.xml", "a.v2", "a.v2.jpg", "a.jpg", id="dot_in_stem"),
        pytest.param("x/a.xml", "a.jpg", "x/a.png", "y/a.jpg", id="sibling"),
        pytest.param("x/a.json", r"C:\y\a.jpg", "y/a.jpg", "x/a.jpg", id="reference_path"),
        pytest.param("x/labels/a.txt", "a.jpg", "x/img/a.jpg", "y/img/a.jpg", id="ancestor"),
        pytest.param("labels/val/a.txt", "a.jpg", "img/val/a.jpg", "img/x/a.jpg", id="parallel"),
        pytest.param("coco-val.json", "a.jpg", "val/a.jpg", "train/a.jpg", id="annotation_name"),
        pytest.param("a.xml", "a.png", "a.png", "a.jpg", id="exact_name"),
    ],
)
def test_find_image(annotation, reference, expected, other):
    for index in (create_index(expected, other), create_index(other, expected)):
        assert index.find_image(Path(annotation), reference) == Path(expected)


def test_missing_image_is_none():
    assert create_index("a.jpg", "b.txt").find_image(Path("b.txt"), "b.jpg") is None


def test_equal_matches_are_rejected():
    with pytest.raises(AmbiguousImageError, match=r"x/a\.jpg and y/a\.jpg"):
        create_index("x/a.jpg", "y/a.jpg").find_image(Path("all.json"), "a.jpg")
