from dataclasses import asdict

import numpy as np
import pytest

from fedmask.common.issues import IssueCollector, Severity, UnusableDataError
from fedmask.data.validation import SIZE_BANDS, compute_size_band_masks, validate_dataset
from tests.helpers.datasets import list_errors, make_voc, write_blank_image, write_files


def test_size_bands_are_half_open():
    sides = np.array([15.9, 16, 31.9, 32, 63.9, 64])
    masks = compute_size_band_masks(sides)
    assert [np.flatnonzero(mask).tolist() for mask in masks.values()] == [[0], [1, 2], [3, 4], [5]]


def test_report_counts_faces_by_class_and_size(tmp_path):
    write_blank_image(tmp_path / "a.jpg")
    write_blank_image(tmp_path / "incorrect/b.jpg", (30, 30))
    write_files(tmp_path, {"a.xml": make_voc(["mask"] * 2, [[0, 0, 90, 10], [0, 0, 64, 70]])})
    no_faces = dict.fromkeys(["all", *SIZE_BANDS], 0)
    assert asdict(validate_dataset(tmp_path, IssueCollector())) == {
        "image_count": 2,
        "format_counts": {"voc": 1, "crops": 1},
        "face_counts": {
            "no_mask": no_faces,
            "mask": no_faces | {"all": 2, "under 16 px": 1, "64 px and over": 1},
            "incorrect": no_faces | {"all": 1, "16-31 px": 1},
            "unlabelled": no_faces,
        },
        "problems": [],
    }


def test_unknown_class_is_an_issue_and_no_issue_is_repeated(tmp_path, caplog):
    for stem in "ab":
        write_blank_image(tmp_path / f"{stem}.jpg")
    write_files(tmp_path, {"a.xml": make_voc(("mask", "cat")), "b.xml": "<"})
    issues = IssueCollector()
    report = validate_dataset(tmp_path, issues)
    assert report.face_counts["unlabelled"]["all"] == 1
    assert report.problems == [issue.message for issue in issues]
    assert [issue.severity for issue in issues] == [Severity.ERROR] * 2 + [Severity.WARNING]
    assert "b.xml: not valid XML" in report.problems[0]
    assert "a.xml: unknown class 'cat'" in report.problems[1]
    assert not caplog.records


def test_dataset_without_decodable_images_is_unusable(tmp_path):
    path = tmp_path / "mask/a.png"
    write_blank_image(path)
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(UnusableDataError, match="none of the images") as raised:
        validate_dataset(tmp_path, IssueCollector())
    (message,) = list_errors(raised.value.issues)
    assert "a.png" in message
