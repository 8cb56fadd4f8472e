"""A camera's password reaches the camera, and no output or file."""

import base64
import io
from concurrent.futures import ThreadPoolExecutor
from http.client import parse_headers
from socketserver import StreamRequestHandler

import pytest

from fedmask.vision.urls import parse_camera_url
from fedmask.vision.video import VideoReader
from fedmask.vision.video_sources import VideoError, VideoFailure
from tests.helpers.http import serve_http
from tests.helpers.passwords import contains_password
from tests.helpers.rtsp import PASSWORD, publish_clip
from tests.helpers.waiting import wait_until


@pytest.mark.parametrize("scheme", ["rtsp", "http"])
def test_password_reaches_the_camera_unchanged(scheme):
    authorizations = []

    class RejectingCamera(StreamRequestHandler):
        def handle(self):
            while request_line := self.rfile.readline().decode():
                headers = parse_headers(self.rfile)
                authorizations.append(headers["Authorization"])
                protocol = request_line.split()[-1]
                response = (
                    f"{protocol} 401 Unauthorized\r\nCSeq: {headers['CSeq']}\r\n"
                    'WWW-Authenticate: Basic realm="a"\r\nContent-Length: 0\r\n\r\n'
                )
                self.wfile.write(response.encode())

    with serve_http(RejectingCamera) as base_url:
        url = parse_camera_url(base_url.replace("http://", f"{scheme}://me:p@ss#/:%@") + "/a")
        with pytest.raises(VideoError, match="wrong user name") as raised:
            VideoReader(url.location, url.redacted)
    assert raised.value.failure is VideoFailure.UNAUTHORIZED
    assert authorizations[-1] == "Basic " + base64.b64encode(b"me:p@ss#/:%").decode()


def test_camera_commands_never_reveal_the_password(tmp_path, cli, monkeypatch):
    site_path = tmp_path / "new"
    url = f"rtsp://admin:{PASSWORD}@127.0.0.1:1/a"
    outputs = []

    def run_client(*arguments):
        result = cli("client", *arguments)
        outputs.append(result.stdout + result.stderr)
        return result

    assert "after 14 days, or 365 if you label" in run_client("add-camera", site_path, url).stdout
    monkeypatch.setattr("sys.stdin", io.StringIO(f"{url}2\r\n"))
    result = run_client("add-camera", site_path, "-", "--name", "Tür 2", "collect=false")
    assert "no crops" in result.stdout

    for expected_error, arguments in [
        ("edit that camera", [site_path, url]),
        ("starts with rtsp://", [site_path, url.removeprefix("rtsp://")]),
        ("--name", [site_path, f"{url}3", "--name", "=1+1"]),
        ("left,top,right,bottom", [site_path, f"{url}3", "exclude=[[0.5,0,0.1,1]]"]),
        ("no such file", [url, site_path]),
        ("no such file", [f"http://127.0.0.1:1/a?user=a@b&pwd={PASSWORD}", site_path]),
        ("after it write @ as %40", [site_path, f"rtsp://me:1/{PASSWORD}@127.0.0.1:1/a"]),
        ("unknown setting", [site_path, f"{url}3", url]),
    ]:
        assert expected_error in run_client("add-camera", *arguments).error
    assert "there is no camera" in run_client("remove-camera", site_path, url).error
    assert "not a directory" in run_client("status", url).error

    cameras = run_client("status", site_path, "--json").json["cameras"]
    assert [camera["name"] for camera in cameras] == ["Tür 2", "camera-1"]
    assert not any(map(contains_password, outputs))
    for path in site_path.iterdir():
        assert not contains_password(path.read_bytes().decode("latin-1")), path


def test_detect_never_reveals_the_password(rtsp_server, walking_clip, cli, tmp_path):
    output_directory = tmp_path / "out"
    detections_path = output_directory / "detections.jsonl"
    with ThreadPoolExecutor() as pool, publish_clip(rtsp_server, "a", walking_clip):
        job = pool.submit(cli, "detect", rtsp_server.get_url("a"), "--out", output_directory)
        wait_until(lambda: detections_path.exists() and '"xyxy"' in detections_path.read_text())
    result = job.result()
    file_names = " ".join(path.name for path in output_directory.iterdir())
    for text in (result.stdout, result.stderr, detections_path.read_text(), file_names):
        assert not contains_password(text)
