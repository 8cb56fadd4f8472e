"""The demo's data, and the errors that it reports before it starts any process."""

import shutil

import numpy as np
import pytest

from fedmask.common.issues import IssueCollector
from fedmask.data.loader import read_dataset
from fedmask.data.sample import write_sample
from fedmask.vision.boxes import compute_iou_matrix
from fedmask.vision.images import read_image
from fedmask_simulation.demo import dataset as demo_dataset
from fedmask_simulation.demo.dataset import DatasetSize, load_demo_dataset


def test_sample_annotations_match_its_faces(sample_directory, detector):
    images = read_dataset(sample_directory).images
    assert [len(image.label) for image in images] == [8] * 30
    assert {label for image in images for label in image.label} == {0, 1, 2}
    detections = detector.locate(read_image(images[0].path))
    assert compute_iou_matrix(images[0].xyxy, detections.xyxy).max(1).min() > 0.5


def test_sample_depends_only_on_the_seed(sample_directory, tmp_path):
    expected = (sample_directory / "crowd-000.jpg").read_bytes()
    write_sample(tmp_path / "same", 1)
    write_sample(tmp_path / "other", 1, seed=1)
    assert (tmp_path / "same/crowd-000.jpg").read_bytes() == expected
    assert (tmp_path / "other/crowd-000.jpg").read_bytes() != expected


def test_demo_does_not_overwrite_other_results(cli, tmp_path):
    (tmp_path / "model.safetensors").write_text("mine")
    assert "not empty" in cli("demo", "--out", tmp_path).error
    assert (tmp_path / "model.safetensors").read_text() == "mine"


def test_demo_takes_one_data_directory(cli, sample_directory, tmp_path):
    result = cli("demo", sample_directory, "rounds", "--out", tmp_path)
    assert "rounds: the demo takes one DATA directory" in result.error


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["start=scratch"], "privacy.mode=full_model"),
        (["privacy.mode=full_model", "privacy.epsilon=3"], "cannot be enforced"),
        (["rounds=600", "steps=2"], "rounds=600 with steps=2"),
    ],
)
def test_demo_rejects_settings_before_it_writes_anything(cli, tmp_path, overrides, expected):
    assert expected in cli("demo", "--out", tmp_path / "out", *overrides).error
    assert not (tmp_path / "out").exists()


def test_copies_of_an_image_count_once(cli, sample_directory, tmp_path):
    data_directory = tmp_path / "data"
    for index in range(5):
        (data_directory / str(index)).mkdir(parents=True)
        for path in sample_directory.glob("crowd-00[01].*"):
            shutil.copy(path, data_directory / str(index))
    (tmp_path / "out").mkdir()
    (tmp_path / "out/demo.json").write_text("[]")  # An earlier demo's directory is reused.
    result = cli("demo", data_directory, "--out", tmp_path / "out")
    assert "needs at least 4 labeled images, and has 2" in result.error


@pytest.mark.parametrize(
    ("max_size", "site_image_count", "test_image_count", "faces_per_image"),
    [(DatasetSize(4, 3), 4, 3, 1), (DatasetSize(16, 12), 8, 6, 2), (DatasetSize(80, 60), 8, 6, 8)],
)
def test_data_is_bounded_and_divided_by_image(
    sample_directory, monkeypatch, max_size, site_image_count, test_image_count, faces_per_image
):
    monkeypatch.setattr(demo_dataset, "MAX_DATA_SIZE", max_size)
    dataset = load_demo_dataset(read_dataset(sample_directory).images, 3, 0, IssueCollector())

    parts = [*dataset.site_faces, dataset.infrared_faces]
    assert [part.count_groups() for part in parts] == [*[site_image_count] * 3, test_image_count]
    assert all(len(part) == faces_per_image * part.count_groups() for part in parts)
    crops = np.concatenate([part.crops for part in parts])
    assert len({crop.tobytes() for crop in crops}) == len(crops)
    assert np.ptp(crops, axis=3).max() == 0
    assert np.ptp(dataset.daylight_faces.crops, axis=3).mean() > 10
    np.testing.assert_array_equal(dataset.daylight_faces.label, dataset.infrared_faces.label)
