import threading
from http.server import BaseHTTPRequestHandler
from itertools import count
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from fedmask.vision import live_mjpeg
from fedmask.vision.video import VideoReader
from tests.helpers.clips import draw_quadrants, read_clip
from tests.helpers.http import serve_http

JPEG = cv2.imencode(".jpg", draw_quadrants())[1].tobytes()
PART_HEADER = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(JPEG)
MULTIPART = (PART_HEADER + JPEG + b"\r\n") * 6 + b"--frame--\r\n"


@pytest.mark.parametrize(("is_live", "expected_interval"), [(True, 0.25), (False, 0.04)])
def test_only_a_live_stream_is_timed_by_arrival(monkeypatch, is_live, expected_interval):
    class Camera(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            if not is_live:
                self.send_header("Content-Length", str(len(MULTIPART)))
            self.end_headers()
            self.wfile.write(MULTIPART)

    monkeypatch.setattr(live_mjpeg, "time", SimpleNamespace(monotonic=count(0, 0.25).__next__))
    with serve_http(Camera) as url, VideoReader(f"{url}/video.mjpg", "camera") as reader:
        timestamps = [frame.timestamp for frame in reader]
    assert np.diff(timestamps) == pytest.approx([expected_interval] * 5)


@pytest.mark.parametrize("suffix", [".mjpg", ".mjpeg"])
@pytest.mark.parametrize("content", [MULTIPART, JPEG * 6], ids=["multipart", "raw"])
def test_saved_stream_is_read(tmp_path, suffix, content):
    path = tmp_path / f"a{suffix}"
    path.write_bytes(content)
    frames, error = read_clip(path)
    assert (len(frames), error) == (6, None)


def test_buffer_reads_without_a_consumer_and_drops_the_oldest_packets(monkeypatch):
    is_read = threading.Event()

    def generate_packets():
        yield from (SimpleNamespace(size=10, index=index) for index in range(9))
        is_read.set()

    monkeypatch.setattr(live_mjpeg, "_MAX_BUFFER_BYTES", 25)
    buffer = live_mjpeg.PacketBuffer(generate_packets())
    assert is_read.wait(60)
    assert [packet.index for packet in buffer] == [6, 7, 8]
    buffer.close()
