"""Damaged crops, models, cameras and pages are quarantined and reported, and the site goes on."""

import math
import os
import time

import pytest

from fedmask import Label, weights
from fedmask.common.errors import StorageError
from fedmask_client.config import RetentionConfig
from fedmask_client.diagnostics import check_store
from fedmask_client.status import get_site_status
from fedmask_client.storage.erasure import erase_time_range
from fedmask_client.storage.keys import KEY_VARIABLE
from fedmask_client.storage.live_model import SHIPPED_MODEL, SITE_DEFAULT, LiveModel, Selection
from fedmask_client.storage.maintenance import StoreMaintenance
from fedmask_client.storage.review import ReviewLabel
from fedmask_client.storage.store_status import get_store_status
from tests.helpers.crops import make_colored_crops
from tests.helpers.deployment import get_log_path, run_service
from tests.helpers.model_selection import add_camera, create_selector, publish_model, shift_logit
from tests.helpers.site import get_total_counts, make_track_results
from tests.helpers.site_storage import (
    add_labeled_images,
    find_files_containing,
    list_crop_ciphertexts,
    list_group_ids,
)
from tests.helpers.waiting import wait_until

PAGE_BYTES = 4096
RETENTION = RetentionConfig(days=14, labeled_days=365, megabytes=2000)
SHIPPED_ONNX = weights.CLASSIFIER.with_suffix(".onnx").read_bytes()


@pytest.fixture
def site(site_directory):
    site_directory.open_crop_store().add_tracks("gate", make_track_results(3))
    return site_directory


def flip_bit(site, table, column, condition):
    with site.database.open_transaction() as connection:
        rows = connection.execute(f"SELECT rowid, {column} FROM {table} WHERE {condition}")
        for rowid, value in rows.fetchall():
            damaged = bytearray(value)
            damaged[len(damaged) // 2] ^= 1
            connection.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", [damaged, rowid])


def zero_page(site, marker):
    offset = site.database.path.read_bytes().index(marker) // PAGE_BYTES * PAGE_BYTES
    with site.database.path.open("r+b") as file:
        os.pwrite(file.fileno(), bytes(PAGE_BYTES), offset)


def select_model(site, model, onnx, safetensors=None):
    site.open_model_store().add_model(model, onnx, safetensors)
    site.live_model.set_selections({SITE_DEFAULT: Selection(model=model, anchor=model, reason="")})


def list_failures(site):
    return [result.detail for result in check_store(site) if not result.passed]


def test_doctor_quarantines_a_flipped_bit_until_it_is_cleared(site, cli):
    assert list_failures(site) == []
    flip_bit(site, "crops", "sealed", "id IN (1, 3, 4)")
    result = cli("client", "doctor", site.path)
    assert result.exit_code == 1
    assert "FAIL  store: 3 damaged crops were quarantined" in result.stdout
    assert list_group_ids(site) == [1, 3]
    assert get_total_counts(site)["mask"] == 3
    report = cli("client", "status", site.path, "--json").json["store"]
    assert report["quarantined"] == {"crop": 3}
    assert "--clear-quarantine" in report["problems"][0]

    assert "ok    store" in cli("client", "doctor", site.path, "--clear-quarantine").stdout
    assert get_store_status(site).problems == []


@pytest.mark.parametrize("assignment", ["sealed = x''", "sealed = 7", "sealed = 'a'", "label = 9"])
def test_other_damage_to_a_crop_is_quarantined(site, assignment):
    with site.database.open_transaction() as connection:
        connection.execute(f"UPDATE crops SET {assignment} WHERE id = 1")
    assert list_failures(site) == ["1 damaged crop was quarantined"]


def test_training_skips_a_damaged_image_which_keeps_its_split(site_directory):
    crops = make_colored_crops(2).crops
    add_labeled_images(site_directory, crops, [Label.mask, Label.no_mask])
    flip_bit(site_directory, "crops", "sealed", "id = 1")
    store = site_directory.open_crop_store()
    assert store.load_training_faces().label.tolist() == [Label.no_mask]
    assert get_store_status(site_directory).damage_counts == {"crop": 1}
    add_labeled_images(site_directory, crops, [Label.mask, Label.no_mask])
    assert list_group_ids(site_directory) == [1, 2]
    assert len(store.load_training_faces()) == 2


def test_wrong_key_quarantines_nothing(site, monkeypatch):
    site.keys.load_store_key()
    monkeypatch.setenv(KEY_VARIABLE, "0" * 64)
    assert "not the key" in list_failures(site)[0]
    assert list_group_ids(site) == [1, 2, 3]


@pytest.mark.parametrize("erased_by", ["forget", "pruning"])
def test_quarantined_crops_are_erased(site, erased_by):
    old_tracks = make_track_results(1, start_time=time.time() - 15 * 86_400)
    site.open_crop_store().add_tracks("hall", old_tracks)
    flip_bit(site, "crops", "sealed", "sighting = 4")
    ciphertexts = list_crop_ciphertexts(site, "hall")
    site.open_crop_store().verify_crops()
    assert find_files_containing(site, ciphertexts) == {"site.db"}
    if erased_by == "forget":
        assert erase_time_range(site, "hall", -math.inf, math.inf).crop_count == 2
    else:
        site.retention.prune_tracks(RETENTION)
    assert find_files_containing(site, ciphertexts) == set()


def test_forget_deletes_the_temporary_file_of_a_killed_writer(site):
    temp_path = site.path / ".0123456789abcdef.part"
    temp_path.write_bytes(b"a tuned model")
    erase_time_range(site, "gate", -math.inf, math.inf)
    assert not temp_path.exists()


@pytest.mark.parametrize("kept_bytes", [0, 100, 1_000_000])
def test_truncated_published_model_is_quarantined(site, kept_bytes):
    publish_model(site, 1, shift_logit(Label.mask, 0.01))
    os.truncate(site.model_path, kept_bytes)
    status = get_site_status(site)
    assert status.model_version is None
    assert "'model.safetensors' was quarantined" in status.store.problems[0]
    publish_model(site, 2, shift_logit(Label.mask, 0.01))
    assert get_site_status(site).model_version == 2


@pytest.mark.parametrize("column", ["onnx", "weights"])
def test_damaged_stored_model_is_withdrawn(site, column):
    select_model(site, LiveModel("digest", tuning_inputs=""), SHIPPED_ONNX, b"weights")
    assert list_failures(site) == []
    flip_bit(site, "models", column, "true")
    assert list_failures(site) == ["The damaged model 'shipped, tuned here' was quarantined"]
    assert site.live_model.get_main_selection().model == SHIPPED_MODEL


def test_selection_survives_a_model_that_does_not_load(site):
    add_labeled_images(site, make_colored_crops(5).crops, [Label.mask] * 5)
    select_model(site, LiveModel("digest", 1), SHIPPED_ONNX[:1000])
    create_selector(site).update_live_model()
    assert site.live_model.get_main_selection().model == SHIPPED_MODEL
    assert get_store_status(site).damage_counts == {"model": 1}


def test_truncated_copy_of_the_live_model_is_written_again(site):
    select_model(site, LiveModel("digest", 1), SHIPPED_ONNX)
    site.live_model.onnx_path.write_bytes(SHIPPED_ONNX[:1000])
    assert list_failures(site) == ["The damaged model 'live.onnx' was quarantined"]
    assert site.live_model.onnx_path.read_bytes() == SHIPPED_ONNX


@pytest.mark.parametrize(
    "assignment",
    ["sealed = zeroblob(60)", "settings = '{\"fps\": '", "settings = CAST(x'7bff7d' AS TEXT)"],
)
def test_damaged_camera_is_skipped_until_it_is_added_again(site, cli, assignment):
    for name in ("gate", "hall"):
        add_camera(site, name)
    with site.database.open_transaction() as connection:
        connection.execute(f"UPDATE cameras SET {assignment} WHERE name = 'gate'")
    report = cli("client", "status", site.path, "--json").json
    assert [camera["state"] for camera in report["cameras"]] == ["down", "stopped"]
    assert "camera 'gate' are damaged" in report["store"]["problems"][0]
    assert [camera.name for camera in site.open_camera_store().list_cameras()] == ["hall"]
    with pytest.raises(StorageError, match="remove it, and add it again"):
        add_camera(site, "gate")

    site.cameras.remove_camera("gate")
    assert get_store_status(site).problems == []
    add_camera(site, "gate")
    assert list_failures(site) == []


def test_zeroed_page_costs_one_crop(site):
    site.open_crop_store().add_tracks("hall", make_track_results(1))
    site.review.set_labels({2: ReviewLabel.NO_MASK})
    erase_time_range(site, "hall", -math.inf, math.inf)
    damaged, *intact = list_crop_ciphertexts(site, "gate")
    zero_page(site, damaged[9000:9008])
    assert list_failures(site) == ["site.db has damaged pages"]

    StoreMaintenance(site, RETENTION).prepare_store()
    assert list_failures(site) == [
        "The database was damaged, and has been rebuilt (lost rows: 1 in crops)"
    ]
    assert list_crop_ciphertexts(site, "gate") == intact
    assert find_files_containing(site, [damaged]) == set()
    assert site.open_crop_store().load_training_faces().label.tolist() == [Label.no_mask] * 2
    site.open_crop_store().add_tracks("gate", make_track_results(1))
    assert list_group_ids(site) == [1, 2, 3, 5]  # An erased track's ID is not reused.
    assert get_total_counts(site)["mask"] == 4


def test_zeroed_table_of_models_reverts_to_the_shipped_model(site):
    select_model(site, LiveModel("digest", tuning_inputs="unique marker"), SHIPPED_ONNX)
    zero_page(site, b"unique marker")
    StoreMaintenance(site, RETENTION).prepare_store()
    assert get_site_status(site).live_model.name == "shipped"
    assert site.database.is_intact()


def test_forget_erases_crops_in_damaged_pages(site):
    ciphertexts = list_crop_ciphertexts(site, "gate")
    zero_page(site, ciphertexts[2][:8])
    erase_time_range(site, "gate", -math.inf, math.inf)
    assert find_files_containing(site, ciphertexts) == set()
    assert site.database.is_intact()


def test_unreadable_essential_table_is_never_dropped(site, caplog):
    add_camera(site, "reception")
    zero_page(site, b"rtsp://127.0.0.1:1/reception")
    StoreMaintenance(site, RETENTION).prepare_store()
    assert "the table cameras is unreadable; restore it from a backup" in caplog.text
    assert len(list_crop_ciphertexts(site, "gate")) == 6


@pytest.mark.slow
def test_run_continues_with_all_kinds_of_damage(site):
    add_camera(site, "gate")
    publish_model(site, 1, shift_logit(Label.mask, 0.01))
    os.truncate(site.model_path, 1000)
    flip_bit(site, "cameras", "sealed", "true")
    flip_bit(site, "crops", "sealed", "id = 1")
    zero_page(site, list_crop_ciphertexts(site, "gate")[3][9000:9008])
    with run_service(site) as process:
        wait_until(lambda: site.activity.get_description().startswith("Running standalone"))
        wait_until(lambda: len(get_store_status(site).problems) == 4)
        assert process.poll() is None
    assert "Traceback" not in get_log_path(site).read_text()
