import pytest

from fedmask.data.formats.documents import read_xml_annotations
from tests.helpers.datasets import BOXES, IMAGE_SIZE, make_voc, run_format_reader


@pytest.mark.parametrize(
    "root_tag",
    ["<annotation>", '<annotation xmlns="urn:tool">', '\n <?xml version="1.0"?><annotation>'],
)
def test_document_is_read(tmp_path, root_tag):
    files = {"a.xml": make_voc().replace("<annotation>", root_tag)}
    (annotation,), issues = run_format_reader(read_xml_annotations, tmp_path, files)
    assert annotation.class_names == ["with_mask", "without_mask"]
    assert annotation.xyxy == BOXES
    assert annotation.declared_size_wh == IMAGE_SIZE
    assert not issues


@pytest.mark.parametrize(("xml_name", "expected"), [("a.xml", "a.jpg"), ("c.xml", "b.jpg")])
def test_own_stem_takes_precedence_over_filename(tmp_path, xml_name, expected):
    files = {"b.jpg": "", xml_name: make_voc(filename=r"C:\images\b.jpg")}
    (annotation,), _ = run_format_reader(read_xml_annotations, tmp_path, files)
    assert annotation.image_path.name == expected


def test_other_xml_files_are_ignored(tmp_path):
    assert run_format_reader(read_xml_annotations, tmp_path, {"a.xml": "<project/>"}) == ([], [])
