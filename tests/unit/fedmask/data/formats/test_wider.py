import pytest

from fedmask.common.issues import Severity
from fedmask.data.formats.wider import read_wider_annotations
from tests.helpers.datasets import BOXES, list_errors, run_format_reader


def read_text(root, text):
    return run_format_reader(read_wider_annotations, root, {"label.txt": text})


def test_missing_images_are_one_warning(tmp_path):
    (annotation,), (issue,) = read_text(tmp_path, "# b.jpg\n# a.jpg\n# comment\n20 10 40 40\nc.jpg")
    assert annotation.xyxy == BOXES[:1]
    assert issue.severity is Severity.WARNING
    assert "1 of its 3 images" in issue.message


def test_file_of_another_split_is_ignored(tmp_path):
    assert read_text(tmp_path, "# b.jpg\n20 10 40 40\n") == ([], [])


@pytest.mark.parametrize("text", ["\n1 2 3 4\na.jpg", "a.jpg\n1 2 3", "a.jpg\n1 2 3 x"])
def test_invalid_row_is_reported_with_its_line(tmp_path, text):
    annotations, issues = read_text(tmp_path, text)
    assert not annotations
    (message,) = list_errors(issues)
    assert "label.txt, line 2" in message
