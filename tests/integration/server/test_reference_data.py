import numpy as np
import pytest

from fedmask.data.sample import write_sample
from fedmask_server.storage.reference_store import ReferenceStore

GENERATED = "the generated reference set"


@pytest.fixture
def small_dataset(tmp_path):
    write_sample(tmp_path / "small", 1, seed=1)
    return tmp_path / "small"


def list_names(store):
    return [reference.name for reference in store.load_sets()]


def test_running_server_uses_the_added_faces(
    cli, server_directory, sample_directory, small_dataset
):
    store = ReferenceStore(server_directory)
    path = server_directory.path
    assert list_names(store) == [GENERATED]

    report = cli("server", "add-data", path, small_dataset, "--json").json
    assert report == {"pictures": 1, "stored": 8, "reference_faces": 8}
    assert list_names(store) == ["the reference set", GENERATED]
    assert store.load_sets() == store.load_sets()

    assert cli("server", "add-data", path, sample_directory).exit_code == 0
    assert [len(reference.faces) for reference in store.load_sets()] == [248]

    assert cli("server", "add-data", path, small_dataset, "--replace").exit_code == 0
    assert len(store.load_sets()[0].faces) == 8
    assert cli("server", "status", path, "--json").json["reference_faces"] == 8
    assert server_directory.audit_log.list_events(1)[0].detail == "added 8 faces, 8 in total"


def test_adding_an_image_again_relabels_it(cli, server_directory, small_dataset):
    store = ReferenceStore(server_directory)
    arguments = ["server", "add-data", server_directory.path, small_dataset]
    cli(*arguments)
    assert np.any(store.load_sets()[0].faces.label != 1)
    cli(*arguments, "--map", "no_mask=mask", "--map", "incorrect=mask")
    assert store.load_sets()[0].faces.label.tolist() == [1] * 8


def test_unusable_data_replaces_nothing(cli, server_directory, small_dataset):
    arguments = ["server", "add-data", server_directory.path, small_dataset, "--replace"]
    cli(*arguments)
    (small_dataset / "crowd-000.jpg").write_bytes(b"damaged")
    assert cli(*arguments).exit_code != 0
    assert server_directory.reference_faces.count_faces() == 8
