from pathlib import Path

import pytest

from fedmask import Label
from fedmask.common.errors import ConfigError
from fedmask.config.loader import load_config
from fedmask_client.camera_config import CameraConfig
from fedmask_client.storage.cameras import MAX_CAMERAS, CameraSummary

URL = "rtsp://admin:hunter2@127.0.0.1/gate"
DISPLAY_URL = "rtsp://127.0.0.1/gate"
CONFIG = load_config(CameraConfig, "camera")


@pytest.fixture
def store(site_directory):
    return site_directory.open_camera_store()


def test_round_trip_keeps_password_out_of_files_and_repr(site_directory, store):
    recording = store.add_camera(Path("/clips/a.mp4"), "/clips/a.mp4", "Recording", CONFIG)
    gate = store.add_camera(URL, DISPLAY_URL, "Gate", CONFIG)
    assert store.list_cameras() == [gate, recording]
    assert "hunter2" not in repr(gate)
    assert not any(b"hunter2" in path.read_bytes() for path in site_directory.path.iterdir())


def test_finished_camera(site_directory, store):
    store.add_camera(URL, DISPLAY_URL, "Gate", CONFIG)
    site_directory.cameras.mark_finished("Gate")
    assert site_directory.cameras.list_summaries() == [CameraSummary("Gate", DISPLAY_URL, True)]
    assert store.list_cameras()[0].finished


def test_default_name_skips_removed_camera_with_counts(site_directory, store):
    assert store.add_camera(URL, DISPLAY_URL, None, CONFIG).name == "camera-1"
    site_directory.counts.add_person("camera-1", 0, Label.mask)
    store.remove_camera("camera-1")
    assert store.add_camera(URL, DISPLAY_URL, None, CONFIG).name == "camera-2"


def test_name_may_have_vowel_signs(store):
    assert store.add_camera(URL, DISPLAY_URL, "मुख्य द्वार", CONFIG).name == "मुख्य द्वार"


@pytest.mark.parametrize(
    ("location", "name", "message"),
    [(URL, "Other", "already"), (f"{URL}2", "Gate", "already"), (f"{URL}2", "=1+1", "--name")],
)
def test_invalid_or_duplicate_camera(store, location, name, message):
    store.add_camera(URL, DISPLAY_URL, "Gate", CONFIG)
    with pytest.raises(ConfigError, match=message):
        store.add_camera(location, DISPLAY_URL, name, CONFIG)
    assert len(store.list_cameras()) == 1


def test_camera_limit(site_directory, store):
    with site_directory.database.open_transaction():
        for index in range(MAX_CAMERAS):
            store.add_camera(f"{URL}{index}", DISPLAY_URL, None, CONFIG)
    with pytest.raises(ConfigError, match=f"at most {MAX_CAMERAS}"):
        store.add_camera(URL, DISPLAY_URL, None, CONFIG)


def test_removing_unknown_camera(site_directory):
    with pytest.raises(ConfigError, match="no camera 'Gate'"):
        site_directory.cameras.remove_camera("Gate")
