"""Keeping one supervised process running for each of a site's cameras."""

import threading
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from fedmask.common.logging import logger
from fedmask_client.cameras.health import CameraHealth, CameraState, write_health_file
from fedmask_client.cameras.previews import PreviewRequest, PreviewResponse
from fedmask_client.cameras.timeouts import DEFAULT_CAMERA_TIMEOUTS, CameraTimeouts
from fedmask_client.cameras.worker import run_camera_worker
from fedmask_client.processes.supervisor import SupervisedProcess
from fedmask_client.storage.cameras import Camera
from fedmask_client.storage.directory import SiteDirectory

_INITIAL_HEALTH = CameraHealth(state=CameraState.CONNECTING)


class CameraManager:
    """Runs the cameras of `directory`. The owner calls `poll_cameras` periodically.

    Args:
        directory: The site.
        collect: The site's setting. If false, no camera stores crops, whatever its own setting.
        timeouts: The timing of the camera processes.
    """

    def __init__(
        self,
        directory: SiteDirectory,
        *,
        collect: bool,
        timeouts: CameraTimeouts = DEFAULT_CAMERA_TIMEOUTS,
    ) -> None:
        self._directory = directory
        self._camera_store = directory.open_camera_store()
        self._collect = collect
        self._timeouts = timeouts
        self._workers: dict[str, _WorkerHandle] = {}
        self._health_by_name: dict[str, CameraHealth] = {}
        write_health_file(directory, {})

    @property
    def has_cameras(self) -> bool:
        """Whether the last poll found a camera that is not finished."""
        return bool(self._workers)

    def poll_cameras(self) -> None:
        """Apply added and removed cameras, restart failed processes, and record their health."""
        self._reconcile_workers(self._list_active_cameras())
        for worker in self._workers.values():
            worker.process.poll_and_restart()
        self._record_health()

    def request_preview(self, camera_name: str, *, blurred: bool) -> bytes | None:
        """Return the camera's latest frame as JPEG, or None if it has none. Thread-safe."""
        worker = self._workers.get(camera_name)
        return worker.request_preview(PreviewRequest(blurred=blurred)) if worker else None

    def stop(self) -> None:
        """Stop all processes, which save their open tracks in parallel."""
        with ExitStack() as stack:
            for worker in self._workers.values():
                worker.process.request_stop()
                stack.callback(worker.process.stop)

    def _list_active_cameras(self) -> list[Camera]:
        cameras = [camera for camera in self._camera_store.list_cameras() if not camera.finished]
        if self._collect:
            return cameras
        return [replace(camera, config=replace(camera.config, collect=False)) for camera in cameras]

    def _reconcile_workers(self, cameras: list[Camera]) -> None:
        """Stop the workers of removed or changed cameras, and add workers for new ones."""
        for name, worker in list(self._workers.items()):
            if worker.camera not in cameras:
                del self._workers[name]
                worker.process.stop()
                logger.info("%s: no longer watched", name)
        for camera in cameras:
            if camera.name not in self._workers:
                worker = _WorkerHandle(self._directory.path, camera, self._timeouts)
                self._workers[camera.name] = worker

    def _record_health(self) -> None:
        previous_health = self._health_by_name
        self._health_by_name = {name: worker.get_health() for name, worker in self._workers.items()}
        for name, health in self._health_by_name.items():
            _log_health_change(name, previous_health.get(name, _INITIAL_HEALTH), health)
        if self._health_by_name != previous_health:
            write_health_file(self._directory, self._health_by_name)


class _WorkerHandle:
    """The parent's side of one camera's process."""

    def __init__(self, site_path: Path, camera: Camera, timeouts: CameraTimeouts) -> None:
        target = partial(run_camera_worker, site_path=site_path, camera=camera, timeouts=timeouts)
        self.camera = camera
        self.process = SupervisedProcess(target, timeouts.supervision, self._handle_message)
        self._preview_timeout = timeouts.preview_timeout
        self._reported_health = _INITIAL_HEALTH
        # Keyed by request, so that a request for a blurred preview never gets an unblurred one.
        self._previews: dict[PreviewRequest, bytes | None] = {}
        self._preview_received = threading.Condition()

    def get_health(self) -> CameraHealth:
        if failure := self.process.failure:
            return CameraHealth(state=CameraState.DOWN, error_message=failure.message)
        return self._reported_health

    def request_preview(self, request: PreviewRequest) -> bytes | None:
        with self._preview_received:
            self._previews.pop(request, None)
            if self.get_health().state is CameraState.WATCHING:
                self.process.send(request)
                self._preview_received.wait_for(
                    lambda: request in self._previews, self._preview_timeout
                )
            return self._previews.get(request)

    def _handle_message(self, message: object) -> None:
        match message:
            case CameraHealth():
                self._reported_health = message
            case PreviewResponse(request, jpeg):
                with self._preview_received:
                    self._previews[request] = jpeg
                    self._preview_received.notify_all()


def _log_health_change(camera_name: str, previous: CameraHealth, current: CameraHealth) -> None:
    """Log a change of state, error, resolution or rotation, but not of the frame statistics."""
    if (
        current.state == previous.state
        and current.error_message == previous.error_message
        and current.resolution == previous.resolution
        and current.rotation == previous.rotation
    ):
        return
    if current.error_message:
        logger.info("%s: %s", camera_name, current.error_message)
    elif current.resolution:
        suffix = f", rotated by {current.rotation} degrees" if current.rotation else ""
        logger.info("%s: %s %s%s", camera_name, current.state, current.resolution, suffix)
    else:
        logger.info("%s: %s", camera_name, current.state)
