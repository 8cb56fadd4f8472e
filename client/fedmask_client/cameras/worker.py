"""One camera's process, which connects the stages of the pipeline and runs their threads."""

import math
import threading
import time
from pathlib import Path

import cv2

from fedmask.common.errors import FedmaskError, format_error
from fedmask.common.logging import logger
from fedmask.vision.video_sources import VideoError
from fedmask_client.cameras.counting import TrackRecorder
from fedmask_client.cameras.frame_reader import DecodedFrame, FrameReader
from fedmask_client.cameras.frame_stats import FrameStats
from fedmask_client.cameras.health import CameraHealth, CameraState
from fedmask_client.cameras.live_detector import LiveDetector
from fedmask_client.cameras.pacing import FrameSampler, ScanThrottle
from fedmask_client.cameras.pipeline import FramePipeline
from fedmask_client.cameras.previews import (
    PreviewFaceFinder,
    PreviewRequest,
    PreviewResponse,
    render_preview,
)
from fedmask_client.cameras.timeouts import CameraTimeouts
from fedmask_client.processes.pipe import MessagePipe
from fedmask_client.storage.cameras import Camera
from fedmask_client.storage.directory import SiteDirectory

# A stream that has timed out still yields the one frame that its parser had buffered.
_MIN_FRAMES_WHILE_WATCHING = 2


def run_camera_worker(
    pipe: MessagePipe, *, site_path: Path, camera: Camera, timeouts: CameraTimeouts
) -> None:
    """Count the people on `camera`. Return only when a recording has been played.

    It sends `CameraHealth` periodically, and a `PreviewResponse` for each `PreviewRequest`.
    """
    cv2.setNumThreads(1)
    _CameraWorker(pipe, SiteDirectory(site_path), camera, timeouts).run()


class _CameraWorker:
    """The main thread analyzes frames. Decoding, sampling, storage and previews have threads."""

    def __init__(
        self, pipe: MessagePipe, directory: SiteDirectory, camera: Camera, timeouts: CameraTimeouts
    ) -> None:
        self._pipe = pipe
        self._directory = directory
        self._camera = camera
        self._timeouts = timeouts

        self._camera_store = directory.open_camera_store()
        self._saved_position = self._camera_store.get_position(camera.name)
        self._reader = FrameReader(camera, timeouts, self._saved_position)
        self._sampler = FrameSampler(self._reader, camera.config.fps)
        self._throttle = ScanThrottle()
        self._pipeline = FramePipeline(camera.config)
        self._recorder = TrackRecorder(directory.open_crop_store(), camera.name)
        self._live_detector = LiveDetector(directory.open_model_store(), camera)

        self._stats = FrameStats(timeouts.health_window)
        self._has_been_watching = False
        self._storage_thread = threading.Thread(
            target=self._run_storage_loop, name="storage", daemon=True
        )
        self._storage_error_message: str | None = None
        self._stop_requested = threading.Event()

    def run(self) -> None:
        threading.Thread(target=self._serve_previews, name="previews", daemon=True).start()
        self._storage_thread.start()
        try:
            with self._reader, self._sampler:
                self._run_frame_loop()
        finally:
            self._record_finished_tracks(math.inf)
            self._stop_requested.set()
            self._storage_thread.join()
        self._directory.cameras.mark_finished(self._camera.name)
        if self._reader.error_message:
            logger.warning("%s", self._reader.error_message)

    def _run_frame_loop(self) -> None:
        last_report_time = time.monotonic()
        while not self._sampler.is_finished:
            if self._reader.is_hung() or not self._storage_thread.is_alive():
                raise VideoError(f"{self._camera.display_address}: delivers no frames")
            if frame := self._sampler.pop_frame(self._timeouts.health_interval):
                self._analyze_frame(frame)
            now = time.monotonic()
            self._record_finished_tracks(frame.decode_time if frame else now)
            if now - last_report_time >= self._timeouts.health_interval:
                self._pipe.send(self._measure_health(now))
                last_report_time = now

    def _analyze_frame(self, frame: DecodedFrame) -> None:
        start_time = time.monotonic()
        self._pipeline.scan_interval_factor = self._throttle.interval_factor
        with self._live_detector.fall_back_to_cpu():
            detector = self._live_detector.detector
            self._pipeline.process_frame(frame.convert_to_bgr(), frame.decode_time, detector)
        finish_time = time.monotonic()
        self._throttle.record_frame(start_time=start_time, finish_time=finish_time)
        self._stats.record_frame(decode_time=frame.decode_time, finish_time=finish_time)

    def _record_finished_tracks(self, now: float) -> None:
        """Queue the results, except those in the replayed part of a resumed recording."""
        self._recorder.enqueue_results(
            result
            for result in self._pipeline.finalize_tracks(now)
            if result.start_time >= self._reader.counting_start_time
        )

    def _run_storage_loop(self) -> None:
        """Write tracks and reload the model after each `save_interval`, and once more at exit."""
        is_last_pass = False
        while not is_last_pass:
            is_last_pass = self._stop_requested.wait(self._timeouts.save_interval)
            try:
                self._save_position()
                self._recorder.write_batch()
                self._storage_error_message = None
                self._live_detector.reload_if_changed()
            except (FedmaskError, OSError) as error:
                self._storage_error_message = format_error(error)

    def _save_position(self) -> None:
        """Store how much of a recording has been played, so that a restart continues there."""
        position = self._reader.position
        if position != self._saved_position:
            self._camera_store.save_position(self._camera, position)
            self._saved_position = position

    def _serve_previews(self) -> None:
        face_finder = PreviewFaceFinder()
        for request in self._pipe:
            assert isinstance(request, PreviewRequest)
            frame = self._pipeline.latest_frame
            jpeg = None
            if frame and self._stats.frame_count and not self._reader.is_paused:
                with self._live_detector.fall_back_to_cpu():
                    blur_xyxy = None
                    if request.blurred:
                        blur_xyxy = face_finder.find_faces(frame, self._live_detector.detector)
                    jpeg = render_preview(frame, blur_xyxy)
            self._pipe.send(PreviewResponse(request, jpeg))

    def _measure_health(self, now: float) -> CameraHealth:
        self._stats.advance_window(now)
        if self._reader.is_paused:
            self._has_been_watching = False
            return CameraHealth(state=CameraState.PAUSED)
        frame = self._pipeline.latest_frame
        if frame is None or self._stats.frame_count < _MIN_FRAMES_WHILE_WATCHING:
            return self._get_idle_health()
        self._has_been_watching = True
        width, height = frame.geometry.delivered_wh
        return CameraHealth(
            state=CameraState.WATCHING,
            error_message=self._storage_error_message,
            resolution=f"{width}x{height}",
            input_side=frame.geometry.input_side,
            rotation=frame.geometry.rotation,
            scan_interval_factor=round(self._throttle.interval_factor, 1),
            fps=round(self._stats.fps, 1),
            max_latency=round(self._stats.max_latency, 3),
            model_name=self._live_detector.model.name,
        )

    def _get_idle_health(self) -> CameraHealth:
        if message := self._reader.error_message:
            return CameraHealth(state=CameraState.DOWN, error_message=message)
        if self._has_been_watching:
            message = f"{self._camera.display_address}: has stalled"
            return CameraHealth(state=CameraState.DOWN, error_message=message)
        return CameraHealth(state=CameraState.CONNECTING)
