from pathlib import Path

import pytest

from fedmask.common.errors import ConfigError
from fedmask_client.cameras.addresses import parse_camera_address


def test_url_is_stripped_and_redacted():
    address = parse_camera_address(" rtsp://me:secret@127.0.0.1/a\n")
    assert address.location == "rtsp://me:secret@127.0.0.1/a"
    assert address.display_address == "rtsp://127.0.0.1/a"


def test_file_path_becomes_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("clip.mp4").touch()
    assert parse_camera_address("clip.mp4") == (tmp_path / "clip.mp4", str(tmp_path / "clip.mp4"))


def test_number_selects_a_video_device():
    with pytest.raises(ConfigError, match="/dev/video9999: no such file"):
        parse_camera_address("9999")


@pytest.mark.parametrize(
    "text", ["ftp://me:secret@127.0.0.1/a", "me:secret@127.0.0.1/a", "127.0.0.1/a?pwd=secret"]
)
def test_error_omits_password(text):
    with pytest.raises(ConfigError, match="starts with rtsp://") as raised:
        parse_camera_address(text)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("text", [__file__, "/no/such/file", "/dev/null", "/dev/video0/../null"])
def test_files_can_be_disallowed_without_revealing_which_exist(text):
    with pytest.raises(ConfigError, match="neither a URL nor a USB camera"):
        parse_camera_address(text, allow_files=False)
