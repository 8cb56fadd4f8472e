from dataclasses import dataclass

import numpy as np
import pytest
from scipy.io import savemat

from fedmask.common.errors import DataError, ModelError
from fedmask.common.issues import IssueCollector
from fedmask.common.schema import to_dict
from fedmask.evaluation.evaluator import evaluate_detector
from fedmask.vision.labels import Label
from tests.helpers.datasets import (
    BOXES,
    LABELS,
    list_errors,
    make_detections,
    make_voc,
    write_blank_image,
    write_files,
)


@dataclass
class StubDetector:
    """Detects `BOXES` with `LABELS` in every image, and classifies any given box as a mask."""

    is_cascade: bool = True

    def __call__(self, bgr):
        return make_detections(BOXES, [0.9, 0.8], LABELS)

    def locate(self, bgr):
        return make_detections(BOXES, [0.9, 0.8])

    def classify(self, bgr, xyxy):
        return make_detections(xyxy, [1] * len(xyxy), [Label.mask] * len(xyxy))


def write_voc_image(path, **voc_fields):
    write_blank_image(path)
    path.with_suffix(".xml").write_text(make_voc(**voc_fields))


def evaluate_to_json(root, *, is_cascade=True):
    return to_dict(evaluate_detector(StubDetector(is_cascade), root, IssueCollector()))


@pytest.mark.parametrize(
    ("class_names", "is_cascade", "expected_sections"),
    [
        (["mask", "no_mask"], True, ["classifier", "locator", "cascade"]),
        (["mask", "no_mask"], False, ["locator", "detector"]),
        (["face", "face"], True, ["locator"]),
        (["face", "incorrect"], True, ["classifier", "locator"]),
        ([], True, []),
    ],
)
def test_sections_depend_on_labels_and_model(tmp_path, class_names, is_cascade, expected_sections):
    write_voc_image(tmp_path / "a.jpg", names=class_names, boxes=BOXES[: len(class_names)])
    report = evaluate_to_json(tmp_path, is_cascade=is_cascade)
    assert list(report) == ["pictures", *expected_sections]
    for section in set(expected_sections) - {"classifier"}:
        assert report[section]["ap"] == pytest.approx(1)


def test_classifier_accuracy_by_size_and_directory(tmp_path):
    write_voc_image(tmp_path / "a.jpg")
    write_voc_image(tmp_path / "night/1/b.jpg", boxes=[[0, 0, 16, 16], [0, 0, 15, 15]])
    classifier = evaluate_to_json(tmp_path)["classifier"]
    assert classifier["confusion"] == [[0, 1, 0], [0, 2, 0], [0, 0, 0]]
    assert classifier["by_size"] == {
        "under 16 px": {"faces": 1, "accuracy": 0},
        "16-31 px": {"faces": 1, "accuracy": 1},
        "32-63 px": {"faces": 2, "accuracy": 0.5},
    }
    assert classifier["by_folder"] == {
        ".": {"faces": 2, "accuracy": 0.5},
        "night": {"faces": 1, "accuracy": 1},
    }


def test_small_crops_have_only_size_breakdown(tmp_path):
    write_blank_image(tmp_path / "mask/a.png", (12, 12))
    assert evaluate_to_json(tmp_path) == {
        "pictures": 1,
        "classifier": {"by_size": {"under 16 px": {"faces": 1, "accuracy": 1}}, "by_folder": {}},
    }


def test_one_network_detector_rejects_crops(tmp_path):
    write_blank_image(tmp_path / "mask/a.png")
    with pytest.raises(ModelError, match="needs boxes"):
        evaluate_to_json(tmp_path, is_cascade=False)


def test_skipped_files_are_reported(tmp_path):
    path = tmp_path / "a.png"
    write_voc_image(path)
    path.write_bytes(path.read_bytes()[:60])
    write_files(tmp_path, {"b.json": "{"})
    issues = IssueCollector()
    with pytest.raises(DataError, match="none of the images"):
        evaluate_detector(StubDetector(), tmp_path, issues)
    invalid_json, truncated_image = list_errors(issues)
    assert "b.json" in invalid_json
    assert "a.png" in truncated_image


def wrap_in_cell(value):
    cell = np.empty((1, 1), object)
    cell[0, 0] = value
    return cell


def test_wider_ground_truth_selects_official_protocol(tmp_path):
    write_voc_image(tmp_path / "a.jpg")
    write_voc_image(tmp_path / "unlisted.jpg")
    detected_and_missed_xywh = np.array([[20, 10, 40, 40], [0, 80, 10, 10]])
    for subset, one_based_indices in {"easy": [1], "hard": [1, 2]}.items():
        tables = {
            "file_list": "a",
            "face_bbx_list": detected_and_missed_xywh,
            "gt_list": np.array(one_based_indices),
        }
        cells = {name: wrap_in_cell(wrap_in_cell(value)) for name, value in tables.items()}
        savemat(tmp_path / f"wider_{subset}_val.mat", cells)
    assert evaluate_to_json(tmp_path) == {"pictures": 1, "wider": {"easy": 1, "hard": 0.5}}
