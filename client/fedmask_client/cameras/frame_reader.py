"""Reading a camera on a background thread, which reconnects and keeps only the latest frame."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple, Self

from fedmask.common.arrays import ImageArray
from fedmask.common.errors import FedmaskError
from fedmask.common.retry import ExponentialBackoff
from fedmask.vision.video import VideoReader
from fedmask.vision.video_display import RawFrame
from fedmask.vision.video_sources import SourceOptions
from fedmask_client.cameras.timeouts import CameraTimeouts
from fedmask_client.storage.cameras import Camera

_MAX_PLAYBACK_GAP_SECONDS = 5
# People who were in view when a recording was interrupted start their tracks in this replay.
_REPLAY_SECONDS = 5


class DecodedFrame(NamedTuple):
    """A frame in the codec's pixel format. Most are dropped, so conversion is left to the caller.

    Attributes:
        decode_time: When it was decoded, on the monotonic clock.
        convert_to_bgr: Returns the upright BGR image.
    """

    decode_time: float
    convert_to_bgr: Callable[[], ImageArray]


def open_camera(camera: Camera, timeout: float) -> VideoReader:
    """Open `camera` with its settings, or raise `VideoError`."""
    options = SourceOptions(
        timeout=timeout,
        certificate=camera.config.certificate,
        capture_size=camera.config.capture_size,
        capture_fps=camera.config.capture_fps,
    )
    return VideoReader(camera.location, camera.display_address, options)


class FrameReader:
    """Decodes `camera` during a `with` block.

    A snapshot URL is polled. A recording is played once, in real time, from `position`.

    Attributes:
        position: The seconds of a recording that have been played; 0 for any other source.
        counting_start_time: Tracks that start before this monotonic time are in the replayed part
            of a resumed recording, and have been counted already.
        is_paused: Whether the camera is disconnected because it is outside its schedule.
        error_message: Why the last connection ended, until the next frame is decoded.
        is_finished: Whether a recording has been played.
    """

    def __init__(self, camera: Camera, timeouts: CameraTimeouts, position: float = 0) -> None:
        self.position = position
        self.counting_start_time = -math.inf
        self._schedule = camera.config.parse_schedule()
        self.is_paused = not self._is_scheduled()
        self.error_message: str | None = None
        self.is_finished = False
        self._camera = camera
        self._timeouts = timeouts
        self._latest_frame: DecodedFrame | None = None
        self._frame_available = threading.Condition()
        self._last_progress_time = time.monotonic()
        self._stop_requested = threading.Event()
        self._thread = threading.Thread(
            target=self._read_with_reconnects, name="decoder", daemon=True
        )

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_requested.set()  # The thread is not joined, since it may hang inside FFmpeg.

    def pop_latest_frame(self, timeout: float) -> DecodedFrame | None:
        """Return the latest new frame, or None if there is none within `timeout` seconds."""
        with self._frame_available:
            self._frame_available.wait_for(lambda: self._latest_frame, timeout)
            frame = self._latest_frame
            self._latest_frame = None
        return frame

    def is_hung(self) -> bool:
        """Return whether the thread has died, or has exceeded the `decode_timeout`."""
        is_overdue = time.monotonic() - self._last_progress_time > self._timeouts.decode_timeout
        return not self.is_finished and (is_overdue or not self._thread.is_alive())

    def _read_with_reconnects(self) -> None:
        backoff = ExponentialBackoff(
            initial_seconds=self._timeouts.initial_reconnect_delay,
            max_seconds=self._timeouts.max_reconnect_delay,
        )
        while not (self.is_finished or self._stop_requested.is_set()):
            connect_time = time.monotonic()
            self._last_progress_time = connect_time
            self.is_paused = not self._is_scheduled()
            if self.is_paused:
                self.error_message = None
                self._stop_requested.wait(self._timeouts.health_interval)
                continue
            try:
                with open_camera(self._camera, self._timeouts.read_timeout) as video:
                    self._read_connection(video)
                if video.is_snapshot:
                    backoff.reset()
                    due_time = connect_time + 1 / self._camera.config.fps
                    self._stop_requested.wait(due_time - time.monotonic())
                    continue
            except FedmaskError as error:
                self.error_message = str(error)
            if self._last_progress_time > connect_time:
                backoff.reset()
            self._stop_requested.wait(backoff.get_next_delay())

    def _is_scheduled(self) -> bool:
        return self._schedule is None or self._schedule.is_open(datetime.now(UTC))

    def _read_connection(self, video: VideoReader) -> None:
        """Publish frames until `video` ends or fails, or the schedule's window closes."""
        playback_clock = _PlaybackClock()
        frames = self._resume_recording(video) if video.is_recording else video.decode_frames()
        is_played = False
        try:
            for frame, timestamp in frames:
                if video.needs_pacing:
                    playback_clock.wait_until_due(timestamp)
                self.is_paused = not self._is_scheduled()
                if self.is_paused or self._stop_requested.is_set():
                    is_played = False
                    return
                if video.is_recording:
                    self._advance_position(timestamp - video.start_timestamp)
                is_played = True
                self._publish_frame(partial(video.convert_to_bgr, frame))
            is_played = True
            if not (video.is_recording or video.is_snapshot):
                self.error_message = f"{self._camera.display_address}: the stream ended"
        finally:
            # A damaged recording would fail in the same way again.
            self.is_finished = video.is_recording and is_played

    def _resume_recording(self, video: VideoReader) -> Iterator[tuple[RawFrame, float]]:
        """Yield the frames from `_REPLAY_SECONDS` before `position` on."""
        first_timestamp = -math.inf
        if self.position:
            self.counting_start_time = math.inf
        if self.position > _REPLAY_SECONDS:
            first_timestamp = video.start_timestamp + self.position - _REPLAY_SECONDS
            video.skip_toward(first_timestamp)
        for frame, timestamp in video.decode_frames():
            self._last_progress_time = time.monotonic()
            if timestamp >= first_timestamp:
                yield frame, timestamp

    def _advance_position(self, seconds: float) -> None:
        if seconds > self.position:
            self.counting_start_time = min(self.counting_start_time, time.monotonic())
            self.position = seconds

    def _publish_frame(self, convert_to_bgr: Callable[[], ImageArray]) -> None:
        now = time.monotonic()
        self._last_progress_time = now
        self.error_message = None
        with self._frame_available:
            self._latest_frame = DecodedFrame(now, convert_to_bgr)
            self._frame_available.notify()


class _PlaybackClock:
    """Slows a source that can be decoded faster than real time to the rate of its timestamps."""

    def __init__(self) -> None:
        self._due_time = time.monotonic()
        self._previous_timestamp: float | None = None

    def wait_until_due(self, timestamp: float) -> None:
        if self._previous_timestamp is not None:
            gap_seconds = max(timestamp - self._previous_timestamp, 0)
            self._due_time += min(gap_seconds, _MAX_PLAYBACK_GAP_SECONDS)
        self._previous_timestamp = timestamp
        time.sleep(max(self._due_time - time.monotonic(), 0))
