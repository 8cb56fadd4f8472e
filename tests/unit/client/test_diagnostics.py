from dataclasses import replace
from http.server import BaseHTTPRequestHandler

import pytest

from fedmask.common.schema import to_dict
from fedmask_client.cameras.health import CameraHealth, CameraState
from fedmask_client.diagnostics import (
    CheckResult,
    check_camera,
    check_disk,
    check_key,
    check_server,
    check_state_directory,
)
from fedmask_client.storage.keys import KEY_VARIABLE
from tests.helpers.http import serve_http
from tests.helpers.site import make_camera

STOPPED = CameraHealth(state=CameraState.STOPPED)


def test_check_result_json():
    result = CheckResult("disk", "full", "free space")
    assert to_dict(result) == {
        "check": "disk",
        "detail": "full",
        "remedy": "free space",
        "ok": False,
    }
    assert to_dict(CheckResult("disk", "empty"))["ok"] is True


def test_key_check_names_its_source_and_other_copies(site_directory, monkeypatch):
    keys = site_directory.keys
    assert check_key(site_directory) == CheckResult("key", f"{keys.key_path} decrypts the store")
    monkeypatch.setenv(KEY_VARIABLE, keys.key_path.read_text())
    assert check_key(site_directory).detail.endswith(f"{keys.key_path} is not needed")
    keys.exposed_key_path.write_text(keys.key_path.read_text())
    assert not check_key(site_directory).passed


def test_state_directory_must_be_writable(site_directory, tmp_path):
    assert check_state_directory(site_directory).passed
    site_directory.state_path.rename(tmp_path / "moved")
    site_directory.state_path.touch()
    assert "XDG_STATE_HOME" in check_state_directory(site_directory).remedy


def test_disk_must_fit_the_retention_limit(site_directory):
    assert check_disk(site_directory, site_directory.load_config(["keep.megabytes=1"])).passed
    result = check_disk(site_directory, site_directory.load_config(["keep.megabytes=1e12"]))
    assert "lower keep.megabytes" in result.remedy


def test_standalone_site_passes_the_server_checks(site_directory):
    outcomes = {result.name: result.passed for result in check_server(site_directory)}
    assert outcomes == {"server": True, "clock": True}


@pytest.mark.parametrize(
    ("configured_fps", "actual_fps", "passes"),
    [(12, 5, True), (12, 4.9, False), (2, 1.7, True), (2, 1.5, False)],
)
def test_watched_camera_is_judged_by_its_frame_rate(tmp_path, configured_fps, actual_fps, passes):
    camera = make_camera(tmp_path / "missing.mp4", fps=configured_fps)
    health = CameraHealth(state=CameraState.WATCHING, resolution="640x360", fps=actual_fps)
    assert check_camera(camera, health).passed is passes


def test_watched_camera_reports_its_storage_error(tmp_path):
    health = CameraHealth(state=CameraState.WATCHING, error_message="disk I/O error", fps=12)
    result = check_camera(make_camera(tmp_path / "missing.mp4"), health)
    assert result.detail == "disk I/O error"
    assert not result.passed


def test_file_remedies(tmp_path):
    camera = make_camera(tmp_path / "password 404.mp4")  # The name must not select the remedy.
    assert "restore the file" in check_camera(camera, STOPPED).remedy
    assert check_camera(replace(camera, finished=True), STOPPED).passed
    camera.location.write_text("<html></html>")
    assert "not of a web page" in check_camera(camera, STOPPED).remedy


@pytest.mark.parametrize(
    ("status_code", "expected_remedy"),
    [(401, "correct credentials"), (404, "stream's path"), (500, "check its power")],
)
def test_http_remedies(status_code, expected_remedy):
    class FailingCamera(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status_code)

    with serve_http(FailingCamera) as url:
        assert expected_remedy in check_camera(make_camera(url), STOPPED).remedy
