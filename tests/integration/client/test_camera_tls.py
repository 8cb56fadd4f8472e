"""rtsps and https cameras, against real TLS servers."""

import shutil
from http.server import BaseHTTPRequestHandler

import cv2
import numpy as np
import pytest

from fedmask.vision.video import VideoReader
from fedmask.vision.video_sources import SourceOptions, VideoError
from tests.helpers.http import serve_http
from tests.helpers.rtsp import FPS, encode_clip, publish_clip, run_rtsp_server
from tests.helpers.tls import create_certificate

IMAGE = np.full((48, 64, 3), 90, np.uint8)


@pytest.fixture
def camera():
    """A handler class that records `paths`, and serves a JPEG or else `redirect_url`."""

    class Camera(BaseHTTPRequestHandler):
        redirect_url = None

        def do_GET(self):
            self.paths.append(self.path)
            jpeg = cv2.imencode(".jpg", IMAGE)[1].tobytes()
            self.send_response(302 if self.redirect_url else 200)
            if self.redirect_url:
                self.send_header("Location", self.redirect_url)
            self.send_header("Content-Length", str(len(jpeg)))
            self.end_headers()
            self.wfile.write(jpeg)

    Camera.paths = []
    return Camera


@pytest.fixture
def authority(tmp_path, monkeypatch):
    authority = create_certificate(tmp_path, None)
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.path))
    return authority


def read_frame_shape(url, fingerprint=None):
    with VideoReader(url, "camera", SourceOptions(certificate=fingerprint)) as reader:
        return next(iter(reader)).bgr.shape


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_certificate_from_the_trust_store_is_accepted(tmp_path, camera, authority, host):
    context = create_certificate(tmp_path, host, authority).create_server_context()
    with serve_http(camera, context) as url:
        assert read_frame_shape(f"{url.replace('127.0.0.1', host)}/a.jpg") == IMAGE.shape


@pytest.mark.parametrize(
    ("host", "is_issued", "expected"),
    [("127.0.0.1", False, "self-signed"), ("*.camera.test", True, "mismatch")],
)
def test_untrusted_certificate_gets_no_request_until_it_is_pinned(
    tmp_path, camera, authority, host, is_issued, expected
):
    certificate = create_certificate(tmp_path, host, authority if is_issued else None)
    with serve_http(camera, certificate.create_server_context()) as url:
        with pytest.raises(VideoError, match=f"{expected}.*certificate={certificate.fingerprint}"):
            read_frame_shape(f"{url}/a.jpg")
        assert not camera.paths
        assert read_frame_shape(f"{url}/a.jpg", certificate.fingerprint) == IMAGE.shape


def test_pin_rejects_another_certificate_even_a_trusted_one(tmp_path, camera, authority):
    pinned, other = (create_certificate(tmp_path, "127.0.0.1", authority) for _ in range(2))
    for _ in ("before the pinned one has been fetched", "afterward"):
        with (
            serve_http(camera, other.create_server_context()) as url,
            pytest.raises(VideoError, match="not the pinned one"),
        ):
            read_frame_shape(f"{url}/other.jpg", pinned.fingerprint)
        with serve_http(camera, pinned.create_server_context()) as url:
            read_frame_shape(f"{url}/pinned.jpg", pinned.fingerprint)
    assert set(camera.paths) == {"/pinned.jpg"}


def test_expired_certificate_is_explained(tmp_path, camera):
    certificate = create_certificate(tmp_path, "127.0.0.1", days=-1)
    with serve_http(camera, certificate.create_server_context()) as url:
        for fingerprint in (None, certificate.fingerprint):
            with pytest.raises(VideoError, match="is valid only from"):
                read_frame_shape(f"{url}/a.jpg", fingerprint)


def test_redirect_may_enter_tls_but_not_leave_it(tmp_path, camera, authority):
    context = create_certificate(tmp_path, "127.0.0.1", authority).create_server_context()

    class Redirector(camera):
        paths = []  # noqa: RUF012

    with serve_http(camera) as target_url, serve_http(Redirector, context) as url:
        Redirector.redirect_url = f"{target_url}/a.jpg"
        with pytest.raises(VideoError):
            read_frame_shape(f"{url}/a.jpg?pwd=secret")
    assert not camera.paths
    with serve_http(camera, context) as target_url, serve_http(Redirector) as url:
        Redirector.redirect_url = f"{target_url}/a.jpg"
        assert read_frame_shape(f"{url}/a.jpg") == IMAGE.shape


@pytest.mark.skipif(not shutil.which("mediamtx"), reason="needs mediamtx")
def test_rtsps_is_verified(tmp_path, authority):
    certificate = create_certificate(tmp_path, "127.0.0.1", authority)
    with (
        run_rtsp_server(tmp_path, certificate) as server,
        publish_clip(server, "a", encode_clip([IMAGE] * (FPS // 5))),
    ):
        url = server.get_url("a").replace("rtsp", "rtsps", 1)
        url = url.replace(f":{server.port}/", f":{server.tls_port}/")
        assert read_frame_shape(url) == IMAGE.shape
        url = url.replace("127.0.0.1", "localhost")
        with pytest.raises(VideoError, match="mismatch"):
            read_frame_shape(url)
        assert read_frame_shape(url, certificate.fingerprint) == IMAGE.shape


def test_hls_over_tls_requests_no_unverified_segment_and_is_explained(tmp_path, camera):
    class Playlist(camera):
        def do_GET(self):  # noqa: N802
            self.paths.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\na.ts\n#EXT-X-ENDLIST\n"
            )

    certificate = create_certificate(tmp_path, "127.0.0.1")
    with (
        serve_http(Playlist, certificate.create_server_context()) as url,
        pytest.raises(VideoError, match="HLS segments cannot be verified"),
    ):
        read_frame_shape(f"{url}/a.m3u8", certificate.fingerprint)
    assert camera.paths == ["/a.m3u8"]
