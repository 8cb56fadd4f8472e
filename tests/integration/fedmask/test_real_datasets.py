"""Readers and metrics on the real datasets in `FEDMASK_TEST_DATA`."""

from collections import Counter

import numpy as np
import pytest

from fedmask import Detections, Label
from fedmask.data.download import read_manifest
from fedmask.data.loader import read_dataset
from fedmask.evaluation.wider import compute_wider_ap, read_wider_subset


@pytest.mark.parametrize(
    ("directory", "expected_counts"),
    [
        ("masks/train/md3", [626, 2724, 105]),
        ("masks/train/mafa", [876, 1767]),
        ("formats/labelimg", [4, 5, 1]),
    ],
)
def test_label_counts(real_data, directory, expected_counts):
    labels = np.concatenate([image.label for image in read_dataset(real_data / directory).images])
    assert np.bincount(labels).tolist() == expected_counts


@pytest.mark.parametrize(
    ("directory", "labels_by_index"),
    [
        ("yolov5", [Label.mask, Label.no_mask]),
        ("yolov8", [Label.incorrect, Label.mask, Label.no_mask]),
        ("yolov8/valid", [Label.incorrect, Label.mask, Label.no_mask]),
    ],
)
def test_yolo_classes_are_mapped_by_name(real_data, directory, labels_by_index):
    images = read_dataset(real_data / "formats" / directory).images
    assert len(images) >= 5
    for image in images:
        rows = (image.path.parents[1] / "labels" / f"{image.path.stem}.txt").read_text()
        assert image.label.tolist() == [labels_by_index[int(row[0])] for row in rows.splitlines()]


def test_manifest_has_the_documented_split(real_data):
    paths = {entry.local_path for entry in read_manifest("md3")}
    annotation_paths = {path for path in paths if path.endswith(".xml")}
    assert annotation_paths == {
        f"{path.parts[-3]}/{path.name}" for path in real_data.glob("masks/*/md3/*.xml")
    }
    assert Counter(path.split("/")[0] for path in annotation_paths) == {"train": 683, "val": 170}


@pytest.mark.parametrize(
    ("name", "face_count"), [("easy", 7211), ("medium", 13319), ("hard", 31958)]
)
def test_wider_ground_truth_has_ap_1_against_itself(real_data, name, face_count):
    subset = read_wider_subset(real_data / f"wider/ground_truth/wider_{name}_val.mat")
    assert len(subset) == 3226
    assert sum(len(faces.subset_indices) for faces in subset.values()) == face_count
    detections = {stem: Detections.from_boxes(faces.xyxy) for stem, faces in subset.items()}
    assert compute_wider_ap(subset, detections) == pytest.approx(1, abs=1e-3)
