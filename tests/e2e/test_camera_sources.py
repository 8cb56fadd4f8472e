"""Resuming a recording, and a running site with a pinned snapshot URL and an MQTT broker."""

import json
import math
from datetime import datetime, timedelta
from fractions import Fraction
from http.server import BaseHTTPRequestHandler
from itertools import chain

import cv2
import numpy as np
import pytest

from fedmask import Label
from fedmask.vision.video import VideoFrame, VideoWriter
from fedmask_client.cameras.timeouts import CameraTimeouts
from fedmask_client.cameras.worker import run_camera_worker
from tests.helpers.fast_site import run_fast_site
from tests.helpers.http import serve_http
from tests.helpers.mosquitto import MOSQUITTO_PATH, PASSWORD, USER_NAME, run_broker
from tests.helpers.rtsp import FPS, generate_walking_frames
from tests.helpers.site import get_total_counts
from tests.helpers.tls import create_certificate
from tests.helpers.waiting import wait_until

pytestmark = pytest.mark.slow


class InterruptingPipe:
    """Interrupts a camera's worker, as SIGTERM does, at a health report once `should_stop()`."""

    def __init__(self, should_stop):
        self._should_stop = should_stop

    def __iter__(self):
        return iter(())

    def send(self, _):
        if self._should_stop():
            raise InterruptedError


def test_each_person_in_a_recording_counts_once_across_restarts(site_directory, cli, tmp_path):
    site = site_directory
    frames = chain(
        generate_walking_frames([Label.mask], seconds=5),
        generate_walking_frames([Label.no_mask], seconds=4),
    )
    with VideoWriter(tmp_path / "clip.mp4", Fraction(FPS)) as writer:
        for index, bgr in enumerate(frames):
            writer.write(VideoFrame(bgr, index / FPS))
    cli("client", "add-camera", site.path, tmp_path / "clip.mp4")
    (camera,) = site.open_camera_store().list_cameras()

    def play_until(seconds):
        pipe = InterruptingPipe(lambda: site.cameras.get_position(camera.name) > seconds)
        run_camera_worker(pipe, site_path=site.path, camera=camera, timeouts=CameraTimeouts())

    with pytest.raises(InterruptedError):
        play_until(3)  # The first person is in view.
    assert get_total_counts(site) == {"no_mask": 0, "mask": 1, "incorrect": 0, "unsure": 0}
    play_until(math.inf)
    assert get_total_counts(site) == {"no_mask": 1, "mask": 1, "incorrect": 0, "unsure": 0}


@pytest.mark.skipif(not MOSQUITTO_PATH, reason="needs mosquitto")
def test_running_site_applies_edits_and_publishes_states(site_directory, cli, tmp_path):
    site = site_directory
    jpeg = cv2.imencode(".jpg", np.full((360, 640, 3), 150, np.uint8))[1].tobytes()

    class SnapshotCamera(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", str(len(jpeg)))
            self.end_headers()
            self.wfile.write(jpeg)

    certificate = create_certificate(tmp_path, "camera.test")
    log_path = tmp_path / "run.log"
    with (
        serve_http(SnapshotCamera, certificate.create_server_context()) as url,
        run_broker(tmp_path, certificate) as broker,
    ):

        def wait_for_state(expected):
            def read_state():
                return json.loads(broker.read_retained_messages().get("a/still/state", "{}"))

            wait_until(lambda: read_state().get("state") == expected, timeout=240)

        mqtt_url = f"mqtt://{USER_NAME}:{PASSWORD}@127.0.0.1:{broker.port}/a"
        site.settings_file.append_overrides([f"mqtt={mqtt_url}"])
        snapshot_url = f"{url}/a.jpg?user=a@b&pwd=c@s3cret"
        cli("client", "add-camera", site.path, snapshot_url, "--name", "still", "fps=5")
        edit_command = ["client", "edit-camera", site.path, "still"]
        with run_fast_site(site, log_path):
            wait_for_state("down")
            cli(*edit_command, f"certificate={certificate.fingerprint}")
            wait_for_state("watching")
            cli(*edit_command, f"schedule={datetime.now() + timedelta(days=3):%a}")
            wait_for_state("paused")
        wait_until(lambda: broker.read_retained_messages()["a/available"] == "offline")

    log = log_path.read_text()
    assert f"set certificate={certificate.fingerprint}" in log
    assert "s3cret" not in log
