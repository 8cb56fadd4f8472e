import pytest

from fedmask.data.formats.documents import read_json_annotations
from tests.helpers.datasets import BOXES, IMAGE_SIZE, list_errors, make_coco, run_format_reader

FACE = {"image_id": 7, "category_id": 1, "bbox": [20, 10, 40, 40]}
IMAGE = {"id": 7, "file_name": "a.jpg"}


def read_document(root, text):
    return run_format_reader(read_json_annotations, root, {"all.json": text})


def test_document_is_read(tmp_path):
    (annotation,), issues = read_document(tmp_path, make_coco())
    assert annotation.image_path == tmp_path / "a.jpg"
    assert annotation.class_names == ["Mask", "No-Mask"]
    assert annotation.xyxy == BOXES
    assert annotation.declared_size_wh == IMAGE_SIZE
    assert not issues


def test_crowd_regions_are_skipped_and_ids_may_be_text(tmp_path):
    faces = [FACE | {"iscrowd": 1}, FACE | {"iscrowd": True}, FACE | {"image_id": "7"}]
    (annotation,), _ = read_document(tmp_path, make_coco(annotations=faces))
    assert annotation.xyxy == BOXES[:1]


@pytest.mark.parametrize("text", ["[]", '{"name": "package"}'])
def test_other_json_files_are_ignored(tmp_path, text):
    assert read_document(tmp_path, text) == ([], [])


def test_missing_image_does_not_affect_other_images(tmp_path):
    text = make_coco(images=[{"id": 8, "file_name": "b.jpg"}, IMAGE])
    (annotation,), issues = read_document(tmp_path, text)
    assert annotation.xyxy == BOXES
    (message,) = list_errors(issues)
    assert "no image named b.jpg" in message


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"categories": [{"id": 1, "name": "a"}, {"id": 1, "name": "b"}]}, "two names"),
        ({"images": [IMAGE, IMAGE | {"file_name": "b.jpg"}]}, "same id"),
        ({"annotations": [FACE | {"image_id": 8}]}, "'image 8' is missing"),
        ({"annotations": [FACE | {"bbox": [1, 2, 3]}]}, "not valid COCO"),
    ],
)
def test_inconsistent_document_is_skipped(tmp_path, tables, cause):
    annotations, issues = read_document(tmp_path, make_coco(**tables))
    assert not annotations
    (message,) = list_errors(issues)
    assert cause in message
