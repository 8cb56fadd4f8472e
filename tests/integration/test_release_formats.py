"""What release 1e885b4 stored opens whole. See tests/fixtures/README.md."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from fedmask import MaskDetector
from fedmask.config.loader import load_config
from fedmask.export.onnx import export_onnx
from fedmask.inference.runtime import create_session
from fedmask.models.serialization import ModelFile
from fedmask_client.monitoring.csv_export import encode_counts_csv
from fedmask_client.storage.directory import SiteDirectory
from fedmask_server.config import ServerConfig
from fedmask_server.service import serve
from fedmask_server.storage.directory import ServerDirectory
from tests.helpers.assertions import assert_states_equal
from tests.helpers.release import RELEASE_DIRECTORY, copy_release_files, move_to_free_port

EXPECTED = json.loads((RELEASE_DIRECTORY / "expected.json").read_text())
IMAGE = (np.arange(64 * 64 * 3) % 251).astype(np.uint8).reshape(64, 64, 3)


@pytest.fixture(autouse=True)
def release_files(tmp_path, monkeypatch):
    monkeypatch.chdir(copy_release_files(tmp_path))


def assert_contains(actual, expected):
    """Compare JSON values, and allow `actual` to have additional keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == expected


def describe_crops(faces):
    digests = (hashlib.sha256(crop.tobytes()).hexdigest()[:16] for crop in faces.crops)
    return sorted(map(list, zip(digests, faces.label.tolist(), strict=True)))


@pytest.mark.parametrize("command", EXPECTED["commands"])
def test_commands_report_the_stored_state(cli, command):
    expected = EXPECTED["commands"][command]
    if expected.get("privacy", {}) is None:  # The site had no budget, and now has the default.
        expected = expected | {"privacy": {"mode": "dp_adapter", "epsilon": 0}}
    assert_contains(cli(*command.split(), "--json").json, expected)


def test_crops_and_labels():
    store = SiteDirectory(Path("north")).open_crop_store()
    assert describe_crops(store.load_training_faces()) == EXPECTED["training_crops"]
    assert describe_crops(store.load_evaluation_faces()) == EXPECTED["evaluation_crops"]
    pending = store.list_pending_tracks(10)
    assert [track.id for track in pending] == EXPECTED["review_track_ids"]
    assert [len(track.crops) for track in pending] == [2, 2, 2]


def test_counts():
    rows = SiteDirectory(Path("north")).counts.list_counts(0, 60)
    assert encode_counts_csv(rows).decode("utf-8-sig") == EXPECTED["counts_csv"]


def test_cameras_keep_their_passwords_and_settings():
    counter, gate = SiteDirectory(Path("north")).open_camera_store().list_cameras()
    assert gate.location == "rtsp://admin:secret@127.0.0.1:9/stream"
    assert (gate.config.exclude, gate.config.fps) == ([(0, 0, 0.25, 1)], 8)
    assert (gate.config.collect, counter.config.collect) == (True, False)


def test_store_key_moves_out_of_the_site_directory(cli, state_home):
    key_text = Path("north/store.key").read_text()
    assert "use `fedmask client backup`" in cli("client", "status", "north").stderr
    assert not Path("north/store.key").exists()
    assert [path.read_text() for path in state_home.rglob("store.key")] == [key_text]
    assert cli("client", "status", "north").stderr == ""


def test_copy_of_an_opened_site_has_no_key_or_tuned_model(cli):
    names = ("store.key", "tuned.safetensors", "live.onnx")
    secrets = [Path("north", name).read_bytes() for name in names]
    assert cli("client", "status", "north").exit_code == 0
    assert not any(Path("north", name).exists() for name in names)
    database_content = Path("north/site.db").read_bytes()
    assert not any(secret[:64] in database_content for secret in secrets)

    store = SiteDirectory(Path("north")).open_model_store()
    model = store.get_tuned_model()
    assert [store.read_model(model, "weights"), store.read_model(model, "onnx")] == secrets[1:]


def test_restored_database_finds_the_same_state_directory():
    state_path = SiteDirectory(Path("north")).state_path
    shutil.copy(RELEASE_DIRECTORY / "north/site.db", "north")
    site = SiteDirectory(Path("north"))
    assert site.state_path == state_path != SiteDirectory(Path("south")).state_path
    assert len(site.open_camera_store().list_cameras()) == 2


def test_site_moves_by_backup_and_restore(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("FEDMASK_PASSPHRASE", "a passphrase for tests")
    assert cli("client", "backup", "north", "--out", "north.backup").exit_code == 0
    status = cli("client", "status", "north", "--json").json
    shutil.rmtree("north")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "other-state"))
    assert cli("client", "restore", "north.backup", "north", "--moved").exit_code == 0
    assert cli("client", "status", "north", "--json").json == status
    faces = SiteDirectory(Path("north")).open_crop_store().load_training_faces()
    assert describe_crops(faces) == EXPECTED["training_crops"]


def test_site_settings():
    config = SiteDirectory(Path("north")).load_config()
    assert (config.privacy.epsilon, config.privacy.batch_size, config.threads) == (50, 4, 1)


def test_every_server_version_can_be_published_again(cli):
    for version in (1, 0, 2):
        assert cli("server", "rollback", "server", version).exit_code == 0
        stored = ModelFile.load(RELEASE_DIRECTORY / f"server/models/{version:06}.safetensors")
        assert_states_equal(ModelFile.load(Path("server/model.safetensors")).state, stored.state)


def test_invite_enrolls_a_new_site(cli):
    move_to_free_port(Path())
    with serve(ServerDirectory(Path("server")), load_config(ServerConfig, "server")):
        assert cli("client", "join", "east.invite", "east").exit_code == 0
    assert cli("client", "status", "east", "--json").json["enrolled"]


@pytest.mark.parametrize("name", EXPECTED["models"])
def test_model_files_give_the_same_outputs(name):
    expected = EXPECTED["models"][name]
    session = create_session(export_onnx(Path(f"models/{name}.safetensors")), 1)
    size = expected["size"]
    inputs = {"bgr": IMAGE.ravel()[: size * size * 3].reshape(1, size, size, 3)}
    if name != "srnet":
        inputs["min_score"] = np.zeros((), np.float32)
    deviations = [output.std() for output in session.run(None, inputs)]
    np.testing.assert_allclose(deviations, expected["output_std"], rtol=1e-2)


def test_exported_models_agree_with_their_sources():
    exported = MaskDetector(model=["models/drfl.onnx", "models/srnet.onnx"], min_score=0)
    source = MaskDetector(
        model=["models/drfl.safetensors", "models/srnet.safetensors"], min_score=0
    )
    box = [[8, 8, 56, 56]]
    np.testing.assert_allclose(
        exported.classify(IMAGE, box).probabilities,
        source.classify(IMAGE, box).probabilities,
        atol=1e-4,
    )
    assert exported(IMAGE).score[0] == pytest.approx(source(IMAGE).score[0], rel=0.2)
