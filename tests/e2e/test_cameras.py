"""A running site, with cameras on a real RTSP server, a real HTTP server and a file."""

import itertools
import os
import signal
import time
from fractions import Fraction
from http.server import BaseHTTPRequestHandler

import cv2
import httpx
import psutil
import pytest

from fedmask import Label
from fedmask.vision.video import VideoFrame, VideoWriter
from fedmask_client.cameras.health import CameraState
from fedmask_client.status import get_site_status
from fedmask_simulation.demo.processes import find_free_port
from tests.helpers.fast_site import run_fast_site
from tests.helpers.http import serve_http
from tests.helpers.passwords import contains_password
from tests.helpers.rtsp import FPS, PASSWORD, encode_clip, generate_walking_frames, publish_clip
from tests.helpers.site import get_camera_states, get_total_counts
from tests.helpers.waiting import wait_until

MJPEG_FRAME_STEP = 3


def wait_for_state(site, camera_name, state):
    wait_until(lambda: get_camera_states(site)[camera_name] is state)


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def check_recovery_from_stream_failures(site, rtsp_server, publisher):
    publisher.clip = encode_clip(generate_walking_frames([Label.mask], (480, 360)))
    wait_until(lambda: get_site_status(site).cameras[0].resolution == "480x360")

    publisher.is_stalled = True
    wait_for_state(site, "good", CameraState.DOWN)
    publisher.is_stalled = False
    wait_for_state(site, "good", CameraState.WATCHING)

    rtsp_server.stop()
    wait_for_state(site, "good", CameraState.DOWN)
    rtsp_server.start()
    wait_for_state(site, "good", CameraState.WATCHING)


def check_recovery_from_process_failures(site, site_process):
    """Hang both camera processes, and crash the training process."""
    workers = [child for child in site_process.children() if "spawn_main" in child.cmdline()[-2]]
    assert len(workers) == 3
    for worker in workers:
        is_training = worker.nice() > os.nice(0)
        worker.send_signal(signal.SIGKILL if is_training else signal.SIGSTOP)
    wait_until(lambda: not any(worker.is_running() for worker in workers))
    wait_for_state(site, "good", CameraState.WATCHING)


@pytest.mark.slow
def test_cameras_recover_from_failures_independently(
    site_directory, rtsp_server, walking_clip, cli, tmp_path, monkeypatch
):
    site = site_directory
    log_path = tmp_path / "run.log"
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{find_free_port()}")
    for name, password in [("good", PASSWORD), ("locked", PASSWORD + "x")]:
        cli("client", "add-camera", site.path, rtsp_server.get_url("a", password), "--name", name)

    with (
        publish_clip(rtsp_server, "a", walking_clip) as publisher,
        run_fast_site(site, log_path) as process,
    ):
        wait_until(lambda: get_camera_states(site) == {"good": "watching", "locked": "down"})
        doctor = cli("client", "doctor", site.path)
        assert doctor.exit_code == 1
        assert "camera good: 640x360" in doctor.stdout
        assert "wrong user name or password" in doctor.stdout
        wait_until(lambda: get_total_counts(site)["no_mask"] >= 1)
        wait_until(lambda: get_total_counts(site)["mask"] >= 2)

        dashboard_url = httpx.URL(site.get_run_status().dashboard_url)
        preview_url = dashboard_url.copy_with(path="/api/view").copy_add_param("camera", "good")
        wait_until(lambda: httpx.get(preview_url, timeout=60).content.startswith(b"\xff\xd8"))

        site_process = psutil.Process(process.pid)
        check_recovery_from_stream_failures(site, rtsp_server, publisher)
        check_recovery_from_process_failures(site, site_process)

        status_text = httpx.get(dashboard_url.copy_with(path="/api/status")).text
        metrics_text = httpx.get(dashboard_url.copy_with(path="/metrics")).text
        assert 'fedmask_camera_up{camera="locked"} 0' in metrics_text
        assert cli("client", "remove-camera", site.path, "locked").exit_code == 0
        wait_until(lambda: "locked: no longer" in log_path.read_text())

        children = site_process.children()
        command_lines = [" ".join(child.cmdline()) for child in children]
        process.kill()
        wait_until(lambda: all(map(has_exited, children)))

    assert "Traceback" not in log_path.read_text()
    for text in (status_text, metrics_text, doctor.stdout, log_path.read_text(), *command_lines):
        assert not contains_password(text)


def create_mjpeg_handler(frames):
    class MjpegCamera(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=b")
            self.end_headers()
            for bgr in itertools.cycle(frames[::MJPEG_FRAME_STEP]):
                jpeg = cv2.imencode(".jpg", bgr)[1].tobytes()
                header = f"--b\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                self.wfile.write(header.encode() + jpeg + b"\r\n")
                time.sleep(MJPEG_FRAME_STEP / FPS)

    return MjpegCamera


def test_file_is_counted_once_and_http_camera_applies_its_zone(
    site_directory, start_site, cli, tmp_path
):
    site = site_directory
    frames = list(generate_walking_frames([Label.no_mask, Label.mask, Label.mask], seconds=4))
    video_path = tmp_path / "Tür 1.mp4"
    with VideoWriter(video_path, Fraction(FPS)) as writer:
        for index, bgr in enumerate(frames[: 4 * FPS]):
            writer.write(VideoFrame(bgr, index / FPS))
    cli("client", "add-camera", site.path, video_path, "--name", "file")
    process, _ = start_site(site)
    wait_for_state(site, "file", CameraState.FINISHED)
    assert get_total_counts(site) == {"no_mask": 1, "mask": 2, "incorrect": 0, "unsure": 0}
    assert site.review.count_pending_tracks() == 3

    with serve_http(create_mjpeg_handler(frames)) as base_url:
        unmasked_zone = "exclude=[[0,0,0.33,1]]"
        cli("client", "add-camera", site.path, f"{base_url}/video", unmasked_zone, "collect=false")
        wait_until(lambda: get_total_counts(site)["mask"] >= 4)
        process.terminate()
        assert process.wait() == 130
    assert get_total_counts(site)["no_mask"] == 1
    assert site.review.count_pending_tracks() == 3
    assert [camera.finished for camera in site.cameras.list_summaries()] == [False, True]
