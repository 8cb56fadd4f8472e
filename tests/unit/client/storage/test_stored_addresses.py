import json
import sqlite3
from contextlib import closing

import pytest

from fedmask.crypto.encryption import encrypt
from fedmask.storage.migrations import apply_migrations, load_migrations
from fedmask.vision.video import VideoReader
from fedmask.vision.video_sources import VideoError
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.keys import KeyPurpose
from fedmask_client.storage.stored_addresses import check_stored_url
from tests.helpers.site import make_camera_config

MISREAD_URL = "http://127.0.0.1:1%2Fv%3Fuser%3Da%40b%26pwd%3Dc@s3cret"
AMBIGUOUS_URL = "rtsp://me:12%2Fs3cret@127.0.0.1:1/a"
VERSION_BEFORE_CHECK = 12


@pytest.mark.parametrize(
    "url", ["rtsp://me:p%40ss%23%2F%3A%2541@h:1/a", "http://h/v?pwd=p@ss", "rtsp://h/a"]
)
def test_correct_url_is_kept(url):
    checked = check_stored_url(url, has_counts=False)
    assert (checked.url.location, checked.warning) == (url, None)


def test_ambiguous_url_is_opened_only_if_it_has_worked():
    assert check_stored_url(AMBIGUOUS_URL, has_counts=True).url.location == AMBIGUOUS_URL
    url, warning = check_stored_url(AMBIGUOUS_URL, has_counts=False)
    assert "edit-camera" in warning
    assert url.redacted == "rtsp://***"
    with pytest.raises(VideoError, match="host is ambiguous"):
        VideoReader(url.location, url.redacted)


def test_migration_corrects_addresses_and_adds_settings(site_directory, caplog):
    key = site_directory.keys.derive_key(KeyPurpose.CAMERAS)
    settings = json.dumps(
        {"collect": True, "exclude": [], "fps": 5, "side": None}
        | {"min_face": 16, "min_confidence": 0.75}
    )
    snapshot_url = "http://127.0.0.1:1/a.jpg"
    rows = [
        ("misread", "http://s3cret", encrypt(key, MISREAD_URL.encode()), settings, False),
        ("recording", "/a.mp4", encrypt(key, b"/a.mp4"), settings, True),
        ("snapshot", snapshot_url, encrypt(key, snapshot_url.encode()), settings, True),
    ]
    database_path = site_directory.database.path
    database_path.unlink()
    with closing(sqlite3.connect(database_path, autocommit=True)) as connection:
        migrations = load_migrations(SiteDirectory.MIGRATIONS_PACKAGE)
        apply_migrations(connection, migrations[:VERSION_BEFORE_CHECK])
        connection.executemany("INSERT INTO cameras VALUES (?, ?, ?, ?, ?)", rows)

    site = SiteDirectory(site_directory.path)
    assert site.cameras.list_summaries() == [
        ("misread", "http://127.0.0.1:1/v", False),
        ("recording", "/a.mp4", True),
        ("snapshot", snapshot_url, False),
    ]
    camera = site.open_camera_store().list_cameras()[0]
    assert camera.location == "http://127.0.0.1:1/v?user=a@b&pwd=c@s3cret"
    assert camera.config == make_camera_config(fps=5)
    assert caplog.text.count("change the camera's password") == 1
    assert "s3cret" not in caplog.text
    assert all(b"s3cret" not in path.read_bytes() for path in site.path.glob("site.db*"))
