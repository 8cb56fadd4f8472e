"""`fedmask client forget`, and the other erasures, down to the bytes on disk."""

import time
from contextlib import ExitStack
from datetime import datetime

import pytest

from fedmask import Label
from fedmask.storage.database import Database
from fedmask_client.storage.live_model import LiveModel
from fedmask_client.storage.review import ReviewLabel
from tests.helpers.site import get_total_counts, make_track_results
from tests.helpers.site_storage import find_files_containing, list_crop_ciphertexts, list_group_ids

WAL_FILE = "site.db-wal"


@pytest.fixture
def store(site_directory):
    return site_directory.open_crop_store()


@pytest.fixture(params=["in_wal", "checkpointed"])
def prepare_erasure(request, site_directory):
    """Hold the database open as `run` does. Return a function that checks where the bytes are."""

    def check_stored(ciphertexts):
        expected_file = WAL_FILE if request.param == "in_wal" else "site.db"
        assert expected_file in find_files_containing(site_directory, ciphertexts)
        reader.close()

    with site_directory.hold_run_lock(), ExitStack() as reader:
        if request.param == "in_wal":  # An open reader keeps commits in the WAL.
            connection = reader.enter_context(
                Database(site_directory.database.path).open_snapshot()
            )
            connection.execute("SELECT * FROM store").fetchall()
        yield check_stored
        assert (site_directory.path / WAL_FILE).exists()


def test_forgetting_camera_erases_its_bytes_and_open_tracks(
    site_directory, store, cli, prepare_erasure
):
    open_track = make_track_results(1, start_time=time.time() - 5)
    for camera in ("gate", "hall"):
        store.add_tracks(camera, make_track_results(3))
    site_directory.review.set_labels({1: ReviewLabel.MASK})
    erased = list_crop_ciphertexts(site_directory, "gate")
    kept = list_crop_ciphertexts(site_directory, "hall")
    tuned_content = b"weights that memorized the erased faces"
    site_directory.open_model_store().add_model(LiveModel("a", tuning_inputs=""), tuned_content)
    with site_directory.database.open_snapshot() as connection:
        erased.append(connection.execute("SELECT onnx FROM models").fetchone()["onnx"])
    prepare_erasure(erased)

    report = cli("client", "forget", site_directory.path, "--camera", "gate", "--json").json
    assert report["erased"] == {"crops": 6, "labelled": 2, "people": 3}
    assert "cannot alter published models" in report["note"]
    assert find_files_containing(site_directory, erased) == set()
    assert all(find_files_containing(site_directory, [ciphertext]) for ciphertext in kept)

    store.add_tracks("gate", open_track)
    assert get_total_counts(site_directory)["mask"] == 3
    store.add_tracks("gate", make_track_results(1))
    assert list_group_ids(site_directory) == [4, 5, 6, 7]


def test_pruning_erases_bytes(site_directory, store, prepare_erasure):
    retention = site_directory.load_config().retention
    store.add_tracks("gate", make_track_results(3, start_time=0))
    erased = list_crop_ciphertexts(site_directory, "gate")
    prepare_erasure(erased)
    site_directory.retention.prune_tracks(retention)
    assert find_files_containing(site_directory, erased) == set()


def test_removing_camera_erases_its_address(site_directory, cli, prepare_erasure):
    path = site_directory.path
    cli("client", "add-camera", path, "rtsp://admin:secret@127.0.0.1:1/gate", "--name", "gate")
    with site_directory.database.open_snapshot() as connection:
        erased = list(
            connection.execute("SELECT sealed, CAST(shown AS BLOB) FROM cameras").fetchone()
        )
    prepare_erasure(erased)
    assert cli("client", "remove-camera", path, "gate").exit_code == 0
    assert find_files_containing(site_directory, erased) == set()


@pytest.mark.parametrize(
    ("options", "expected_ids"),
    [
        (["--since", "2026-05-02", "--until", "2026-05-02"], [1, 3]),
        (["--until", "2026-05-02T11:59"], [2, 3]),
        (["--since", "2026-05-02 12:00:00.5"], [1]),
        (["--all"], []),
    ],
)
def test_forgetting_time_range(site_directory, store, cli, options, expected_ids):
    for day in (1, 2, 3):
        start_time = datetime(2026, 5, day, 12).timestamp()
        store.add_tracks("gate", make_track_results(1, start_time=start_time))
    assert cli("client", "forget", site_directory.path, *options).exit_code == 0
    assert list_group_ids(site_directory) == expected_ids
    assert get_total_counts(site_directory)["mask"] == len(expected_ids)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "what to erase"),
        (["--all", "--camera", "gate"], "what to erase"),
        (["--camera", "gat"], "no camera 'gat'"),
        (["--since", "03/04/2026"], "write it as"),
        (["--since", "2026-05-03", "--until", "2026-05-01"], "swap"),
    ],
)
def test_invalid_options_erase_nothing(site_directory, store, cli, options, message):
    store.add_tracks("gate", make_track_results(1, Label.no_mask))
    assert message in cli("client", "forget", site_directory.path, *options).error
    assert list_group_ids(site_directory) == [1]
