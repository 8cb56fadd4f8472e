"""A camera's worker, with a real site directory."""

import threading
from datetime import UTC, datetime, timedelta
from queue import SimpleQueue

import pytest

from fedmask_client.cameras.health import CameraHealth, CameraState
from fedmask_client.cameras.previews import PreviewRequest, PreviewResponse
from fedmask_client.cameras.timeouts import CameraTimeouts
from fedmask_client.cameras.worker import run_camera_worker
from tests.helpers.site import make_camera_config


class StopWorkerError(Exception):
    """Ends the worker at its first health report."""


class StubPipe:
    def __init__(self):
        self.messages = SimpleQueue()
        self.has_answered = threading.Event()

    def __iter__(self):
        yield PreviewRequest(blurred=False)

    def send(self, message):
        self.messages.put(message)
        if isinstance(message, PreviewResponse):
            self.has_answered.set()
        else:
            assert self.has_answered.wait(60)
            raise StopWorkerError


def test_camera_outside_its_schedule_is_paused_without_an_error(site_directory, tmp_path):
    other_day = (datetime.now(UTC) + timedelta(days=3)).strftime("%a").lower()
    config = make_camera_config(schedule=other_day, timezone="UTC")
    path = tmp_path / "unreadable.mp4"
    path.touch()
    camera = site_directory.open_camera_store().add_camera(path, path.name, "gate", config)
    pipe = StubPipe()
    timeouts = CameraTimeouts(health_interval=0.05)

    with pytest.raises(StopWorkerError):
        run_camera_worker(pipe, site_path=site_directory.path, camera=camera, timeouts=timeouts)

    messages = [pipe.messages.get(), pipe.messages.get()]
    assert CameraHealth(state=CameraState.PAUSED) in messages
    assert PreviewResponse(PreviewRequest(blurred=False), None) in messages
