import numpy as np
import pytest

from fedmask.data.formats.yolo import read_yolo_annotations
from tests.helpers.datasets import BOXES, YOLO_ROWS, list_errors, read_only_image, run_format_reader

LANDMARKS = np.array([[30, 20], [50, 20], [40, 30], [32, 40], [48, 40]])


def format_pose_row(suffix=""):
    points = " ".join(f"{x / 200} {y / 100}{suffix}" for x, y in LANDMARKS)
    return f"0 0.2 0.3 0.2 0.4 {points}"


def read_files(root, files):
    return run_format_reader(read_yolo_annotations, root, files)


@pytest.mark.parametrize(
    "row",
    ["0 0.5 0.25 0.5 0.5", "0.0 0.5 0.25 0.5 0.5 0.9", "0 0.25 0 0.75 0.25 0.5 0.5"],
    ids=["box", "confidence", "polygon"],
)
def test_row_forms(tmp_path, row):
    (annotation,), issues = read_files(tmp_path, {"a.txt": f"# comment\n\n{row}\n"})
    assert annotation.class_names == ["0"]
    assert annotation.xyxy == [[0.25, 0, 0.75, 0.5]]
    assert not issues


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("data.yml", "names: [yes, no]"),
        ("obj.names", "yes\nno\n"),
        ("_darknet.labels", "yes\nno"),
        ("labels/classes.txt", " yes\nno \n\n"),
    ],
)
def test_class_lists(tmp_path, name, text):
    (annotation,), issues = read_files(tmp_path, {"labels/a.txt": YOLO_ROWS, name: text})
    assert annotation.class_names == ["yes", "no"]
    assert not issues


@pytest.mark.parametrize(
    ("row", "config", "has_landmarks"),
    [
        (format_pose_row(), "kpt_shape: [5, 2]", True),
        (format_pose_row(), "", True),
        (format_pose_row(" 2.000000"), "kpt_shape: [5, 3]\nflip_idx: [1, 0, 2, 4, 3]", True),
        (format_pose_row(" 1"), "", True),
        (format_pose_row(" 0"), "", False),
        (format_pose_row(), "kpt_shape: [5, 2]\nflip_idx: [0, 2, 1, 4, 3]", False),
        ("0 0.2 0.3 0.2 0.4" + " -1" * 10, "", False),
        ("0 0.2 0.3 0.2 0.4" + " 0.25 0.35 1" * 4, "", False),
        ("0 0.2 0.3 0.2 0.4" + " 0.25 0.35" * 68, "kpt_shape: [68, 2]", False),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_keypoint_rows(tmp_path, row, config, has_landmarks):
    image = read_only_image(tmp_path, {"a.txt": row, "data.yaml": f"names: [mask]\n{config}"})
    np.testing.assert_allclose(image.xyxy, BOXES[:1], atol=1e-4)
    expected = LANDMARKS if has_landmarks else np.full((5, 2), np.nan)
    np.testing.assert_allclose(image.landmarks[0], expected, atol=1e-4)


@pytest.mark.parametrize("vertex_count", range(3, 12))
def test_polygon_is_not_read_as_keypoints(tmp_path, vertex_count):
    angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False)
    vertices = 0.6 + 0.1 * np.column_stack([np.cos(angles), np.sin(angles)])
    row = " ".join(map(str, [0, *vertices.ravel()]))
    (annotation,), _ = read_files(tmp_path, {"a.txt": row})
    np.testing.assert_allclose(annotation.xyxy, [[*vertices.min(0), *vertices.max(0)]])


def test_nearest_class_list_takes_precedence(tmp_path):
    files = {"x/a.txt": YOLO_ROWS, "x/classes.txt": "a\nb", "data.yaml": "names: [c, d]"}
    (annotation,), _ = read_files(tmp_path, files | {"x/other.yaml": "key: value"})
    assert annotation.class_names == ["a", "b"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.txt": "0 0.1 0.1 0.1"}, "line 1: expected"),
        ({"a.txt": "\n0.5 0.1 0.1 0.1 0.1"}, "line 2: expected"),
        ({"a.txt": YOLO_ROWS, "classes.txt": "mask"}, "line 2: class 1 is not in"),
        ({"a.txt": YOLO_ROWS, "data.yaml": "names: mask"}, "cannot read the class names"),
        ({"a.txt": YOLO_ROWS, "data.yaml": "names: {0: [mask]}"}, "cannot read the class names"),
        ({"a.txt": YOLO_ROWS, "data.yaml": "kpt_shape: 5"}, "kpt_shape is not"),
        ({"a.txt": "0" + " 0.5" * 10, "data.yaml": "kpt_shape: [5, 3]"}, "shape [5, 3]"),
        ({"labels/val/b.txt": YOLO_ROWS, "README.txt": "text"}, "no image named b"),
    ],
)
def test_invalid_file_is_skipped(tmp_path, files, cause):
    annotations, issues = read_files(tmp_path, files)
    assert not annotations
    (message,) = list_errors(issues)
    assert cause in message
