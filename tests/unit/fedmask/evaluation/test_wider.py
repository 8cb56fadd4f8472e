import numpy as np
import pytest

from fedmask.common.errors import DataError
from fedmask.evaluation.wider import WiderFaces, compute_wider_ap, read_wider_subsets
from tests.helpers.datasets import make_detections

FIRST_FACE = [0, 0, 10, 10]
EXCLUDED_FACE = [20, 0, 30, 10]
LAST_FACE = [40, 0, 50, 10]
BACKGROUND = [70, 70, 80, 80]
FACE_BOXES = np.array([FIRST_FACE, EXCLUDED_FACE, LAST_FACE], float)
SUBSET = {
    "a": WiderFaces(FACE_BOXES, np.array([0, 2])),
    "no_subset_faces": WiderFaces(FACE_BOXES, np.array([], int)),
}


def test_excluded_face_is_ignored_and_duplicate_is_false_positive():
    """Half of the recall is reached at precision 1, and the other half at precision 2/4."""
    boxes = [FIRST_FACE, EXCLUDED_FACE, FIRST_FACE, BACKGROUND, LAST_FACE]
    detections = make_detections(boxes, [0.9, 0.8, 0.7, 0.6, 0.5])
    assert compute_wider_ap(SUBSET, {"a": detections}) == pytest.approx(0.75)


def test_ap_is_zero_without_detections():
    assert compute_wider_ap(SUBSET, {"a": make_detections([], [])}) == 0


def test_ap_is_undefined_without_faces():
    assert compute_wider_ap(SUBSET, {"no_subset_faces": make_detections([FIRST_FACE], [1])}) is None


def test_only_official_file_names_are_read(tmp_path):
    paths = [tmp_path / "other.mat", tmp_path / "wider_hard_val.mat"]
    for path in paths:
        path.write_text("damaged")
    assert read_wider_subsets(paths[:1]) == {}
    with pytest.raises(DataError, match=r"wider_hard_val\.mat: not WIDER's ground truth"):
        read_wider_subsets(paths)
