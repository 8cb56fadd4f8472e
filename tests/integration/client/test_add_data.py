"""`fedmask client add-data`."""

import shutil

import numpy as np

from fedmask import Label
from fedmask.data.loader import read_dataset


def test_located_faces_take_labels_of_annotations(site_directory, sample_directory, cli):
    summary = cli("client", "add-data", site_directory.path, sample_directory, "--json").json
    assert summary == {"pictures": 30, "annotated": 240, "stored": 240}
    store = site_directory.open_crop_store()
    assert len(store.load_training_faces()) == 192
    evaluation_faces = store.load_evaluation_faces()
    assert len(evaluation_faces) == 48
    expected_labels = [sorted(image.label) for image in read_dataset(sample_directory).images[4::5]]
    assert np.sort(evaluation_faces.label.reshape(6, 8)).tolist() == expected_labels


def test_adding_again_replaces_labels(site_directory, sample_directory, tmp_path, cli):
    store = site_directory.open_crop_store()
    data_directory = shutil.copytree(sample_directory, tmp_path / "data")
    cli("client", "add-data", site_directory.path, data_directory)
    original = store.load_evaluation_faces()
    assert Label.incorrect in original.label

    cli("client", "add-data", site_directory.path, data_directory, "--map", "incorrect=no_mask")
    replaced = store.load_evaluation_faces()
    np.testing.assert_array_equal(replaced.crops, original.crops)
    expected_labels = np.where(original.label == Label.incorrect, Label.no_mask, original.label)
    np.testing.assert_array_equal(replaced.label, expected_labels)
    assert len(store.load_training_faces()) == 192
