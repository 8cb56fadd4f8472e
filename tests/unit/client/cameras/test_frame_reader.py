import time
from datetime import UTC, datetime
from fractions import Fraction
from http.server import BaseHTTPRequestHandler

import av
import cv2
import numpy as np
import pytest

from fedmask.vision.video import VideoFrame, VideoWriter
from fedmask_client.cameras import frame_reader
from fedmask_client.cameras.frame_reader import DecodedFrame, FrameReader
from fedmask_client.cameras.timeouts import CameraTimeouts
from tests.helpers.http import serve_http
from tests.helpers.site import make_camera
from tests.helpers.waiting import shift_clock, wait_until

TIMEOUTS = CameraTimeouts(initial_reconnect_delay=0.01, max_reconnect_delay=0.01)


def write_video(path, timestamps):
    """Write frames whose brightness is 50 times their index."""
    with VideoWriter(path, Fraction(25)) as writer:
        for index, timestamp in enumerate(timestamps):
            writer.write(VideoFrame(np.full((32, 48, 3), 50 * index, np.uint8), timestamp))
    return path


def test_recording_plays_once_in_real_time_and_keeps_the_latest_frame(tmp_path):
    camera = make_camera(write_video(tmp_path / "clip.mp4", [0, 0.1, 0.2]))
    start_time = time.monotonic()
    with FrameReader(camera, TIMEOUTS) as reader:
        wait_until(lambda: reader.is_finished)
        frame = reader.pop_latest_frame(timeout=0)
        assert frame.decode_time - start_time >= 0.19
        assert frame.convert_to_bgr().mean() == pytest.approx(100, abs=5)
        assert reader.pop_latest_frame(timeout=0.1) is None
        assert reader.error_message is None
        assert not reader.is_hung()


def test_reader_reconnects_after_an_error(tmp_path):
    path = tmp_path / "clip.mp4"
    with FrameReader(make_camera(path), TIMEOUTS) as reader:
        wait_until(lambda: reader.error_message)
        assert reader.error_message.startswith(f"{path}: cannot open")
        assert not reader.is_finished
        write_video(tmp_path / "new.mp4", [0, 0.04]).rename(path)
        wait_until(lambda: reader.is_finished)
        assert reader.error_message is None


def test_reader_is_hung_after_the_decode_timeout(tmp_path):
    camera = make_camera(write_video(tmp_path / "clip.mp4", [0, 4, 8]))
    with FrameReader(camera, CameraTimeouts(decode_timeout=0.1)) as reader:
        assert reader.pop_latest_frame(timeout=60)
        wait_until(reader.is_hung, timeout=3)
        assert not reader.is_finished


@pytest.fixture
def http_camera():
    """A handler class that records `paths`, and serves one JPEG, or MJPEG for `/stream...`."""
    jpeg = cv2.imencode(".jpg", np.full((32, 48, 3), 90, np.uint8))[1].tobytes()
    part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)

    class Camera(BaseHTTPRequestHandler):
        def do_GET(self):
            self.paths.append(self.path)
            self.send_response(200)
            if self.path.startswith("/stream"):
                self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
                self.end_headers()
                while True:
                    self.wfile.write(part + jpeg + b"\r\n")
                    time.sleep(0.005)
            self.send_header("Content-Type", "image/jpeg")
            self.send_header("Content-Length", str(len(jpeg)))
            self.end_headers()
            self.wfile.write(jpeg)

    Camera.paths = []
    with serve_http(Camera) as Camera.url:
        yield Camera


@pytest.mark.parametrize("path", ["/a.jpg", "/a.cgi?user=a@b&pwd=c@d", "/stream.jpg"])
def test_image_url_keeps_delivering_frames(http_camera, path):
    with FrameReader(make_camera(http_camera.url + path, fps=60), TIMEOUTS) as reader:
        for _ in range(4):
            assert reader.pop_latest_frame(timeout=10).convert_to_bgr().shape == (32, 48, 3)
            assert reader.error_message is None
        assert not reader.is_finished
    assert set(http_camera.paths) == {path}


def test_camera_is_disconnected_outside_its_schedule(http_camera, monkeypatch):
    def set_clock(text):
        offset = datetime.fromisoformat(text) - datetime.now(UTC)
        shift_clock(monkeypatch, frame_reader.__name__, seconds=offset.total_seconds())

    url = f"{http_camera.url}/stream"
    camera = make_camera(url, schedule="mon 07:00-19:00", timezone="Asia/Tokyo")
    set_clock("2027-01-11T06:00+09:00")
    with FrameReader(camera, CameraTimeouts(health_interval=0.01)) as reader:
        assert reader.is_paused
        assert reader.pop_latest_frame(timeout=0.1) is None
        assert not http_camera.paths
        set_clock("2027-01-11T07:01+09:00")
        assert reader.pop_latest_frame(timeout=60)
        assert not reader.is_paused
        set_clock("2027-01-11T19:01+09:00")
        wait_until(lambda: reader.is_paused)
        reader.pop_latest_frame(timeout=0)
        assert reader.pop_latest_frame(timeout=0.1) is None
        assert not reader.is_hung()
        assert reader.error_message is None


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_recording_resumes_at_its_position(tmp_path, monkeypatch, suffix):
    path = tmp_path / f"clip{suffix}"
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 10, {"g": "10"}, width=48, height=32)
        for index in range(100):
            bgr = np.full((32, 48, 3), 2 * index, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(bgr, "bgr24")))
        container.mux(stream.encode())
    monkeypatch.setattr(frame_reader, "_MAX_PLAYBACK_GAP_SECONDS", 0)
    reader = FrameReader(make_camera(path), TIMEOUTS, position=8.05)
    frames = []
    monkeypatch.setattr(
        frame_reader, "DecodedFrame", lambda *fields: frames.append(DecodedFrame(*fields))
    )
    with reader:
        wait_until(lambda: reader.is_finished)
    is_counted = [frame.decode_time >= reader.counting_start_time for frame in frames]
    assert is_counted == [False] * 50 + [True] * 19
    assert frames[50].convert_to_bgr().mean() == pytest.approx(2 * 81, abs=5)
    assert reader.position == pytest.approx(9.9)
    assert reader.error_message is None
