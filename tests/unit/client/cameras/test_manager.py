import pytest

from fedmask_client.cameras import manager as manager_module
from fedmask_client.cameras.health import CameraHealth, CameraState, read_health_file
from fedmask_client.cameras.manager import CameraManager
from fedmask_client.cameras.previews import PreviewResponse
from fedmask_client.cameras.timeouts import CameraTimeouts
from fedmask_client.processes.supervisor import ProcessFailure
from tests.helpers.site import make_camera_config

WATCHING = CameraHealth(state=CameraState.WATCHING, resolution="640x360", fps=12)


@pytest.fixture
def processes(site_directory, monkeypatch):
    """Add the cameras `a` and `b`, and return the stubs of their processes by name."""
    stubs = {}

    class StubProcess:
        def __init__(self, target, _timeouts, on_message):
            self.camera = target.keywords["camera"]
            self.on_message = on_message
            self.failure = None
            self.is_running = False
            stubs[self.camera.name] = self

        def poll_and_restart(self):
            self.is_running = True

        def send(self, request):
            if not request.blurred:
                self.on_message(PreviewResponse(request, b"unblurred"))

        def request_stop(self):
            pass

        def stop(self):
            self.is_running = False

    monkeypatch.setattr(manager_module, "SupervisedProcess", StubProcess)
    for name in ("a", "b"):
        url = f"rtsp://127.0.0.1:1/{name}"
        site_directory.open_camera_store().add_camera(url, url, name, make_camera_config())
    return stubs


@pytest.fixture
def manager(site_directory, processes):
    timeouts = CameraTimeouts(preview_timeout=0.01)
    manager = CameraManager(site_directory, collect=True, timeouts=timeouts)
    manager.poll_cameras()
    return manager


def test_removed_and_finished_cameras_are_stopped(site_directory, manager, processes):
    site_directory.cameras.remove_camera("a")
    manager.poll_cameras()
    assert not processes["a"].is_running
    assert processes["b"].is_running
    site_directory.cameras.mark_finished("b")
    manager.poll_cameras()
    assert not processes["b"].is_running
    assert not manager.has_cameras


def test_stop_ends_all_processes(manager, processes):
    manager.stop()
    assert [process.is_running for process in processes.values()] == [False, False]


@pytest.mark.parametrize("collect", [True, False])
def test_site_setting_limits_crop_collection(site_directory, processes, collect):
    CameraManager(site_directory, collect=collect).poll_cameras()
    assert processes["a"].camera.config.collect is collect


def test_health_is_recorded_and_changes_are_logged(site_directory, manager, processes, caplog):
    caplog.set_level("INFO", "fedmask")
    processes["a"].on_message(WATCHING)
    processes["b"].on_message(WATCHING)
    processes["b"].failure = ProcessFailure("crashed", is_user_error=False)
    manager.poll_cameras()
    manager.poll_cameras()
    assert read_health_file(site_directory) == {
        "a": WATCHING,
        "b": CameraHealth(state=CameraState.DOWN, error_message="crashed"),
    }
    assert caplog.messages == ["a: watching 640x360", "b: crashed"]


def test_preview_requires_a_watching_camera_and_a_matching_response(manager, processes):
    assert manager.request_preview("unknown", blurred=False) is None
    assert manager.request_preview("a", blurred=False) is None
    processes["a"].on_message(WATCHING)
    assert manager.request_preview("a", blurred=False) == b"unblurred"
    assert manager.request_preview("a", blurred=True) is None
