"""Keeping a live camera at its frame rate, although some frames cost several times the mean."""

import math
import threading
import time
from collections import deque

from fedmask_client.cameras.frame_reader import DecodedFrame, FrameReader

_BUFFER_SECONDS = 0.25
_POLL_TIMEOUT_SECONDS = 0.1

# The load is the fraction of a period that is spent on analysis, or waiting for a core during it.
_LOAD_PERIOD_SECONDS = 1.5
_MIN_LOAD = 0.6
_MAX_LOAD = 0.9
_FACTOR_STEP = 1.25
_MAX_FACTOR = 3.0


class FrameSampler:
    """Takes at most `fps` frames per second from `reader`, on its own thread, into a short buffer.

    The buffer holds the frames that arrive during a scan. When it is full, the oldest is dropped.
    """

    def __init__(self, reader: FrameReader, fps: float) -> None:
        self._reader = reader
        self._frame_interval = 1 / fps
        self._frames: deque[DecodedFrame] = deque(maxlen=math.ceil(_BUFFER_SECONDS * fps))
        self._frame_available = threading.Condition()
        self._stop_requested = threading.Event()
        self._thread = threading.Thread(target=self._sample_frames, name="sampler", daemon=True)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._stop_requested.set()

    @property
    def is_finished(self) -> bool:
        """Whether a recording has been played, and its last frame has been popped."""
        return not self._thread.is_alive() and not self._frames

    def pop_frame(self, timeout: float) -> DecodedFrame | None:
        """Return the oldest buffered frame, or None if there is none within `timeout` seconds."""
        with self._frame_available:
            has_frame = self._frame_available.wait_for(lambda: self._frames, timeout)
            return self._frames.popleft() if has_frame else None

    def _sample_frames(self) -> None:
        due_time = time.monotonic()
        while not (self._reader.is_finished or self._stop_requested.is_set()):
            time.sleep(max(due_time - time.monotonic(), 0))
            if frame := self._reader.pop_latest_frame(_POLL_TIMEOUT_SECONDS):
                with self._frame_available:
                    self._frames.append(frame)
                    self._frame_available.notify()
                # After a delay, the schedule catches up by one interval at most.
                interval = self._frame_interval
                due_time = max(due_time + interval, time.monotonic() - interval)


class ScanThrottle:
    """Scans for new faces less often while the machine is overloaded, and never at a lower size.

    A low frame rate breaks tracks, and so loses more people than a late discovery does.

    Attributes:
        interval_factor: The multiple of the normal time between scans.
    """

    def __init__(self) -> None:
        self.interval_factor = 1.0
        self._period_start_time: float | None = None
        self._busy_seconds = 0.0

    def record_frame(self, *, start_time: float, finish_time: float) -> None:
        """Record the analysis of one frame, and adjust the factor at the end of a period."""
        if self._period_start_time is None:
            self._period_start_time = start_time
        self._busy_seconds += finish_time - start_time
        elapsed = finish_time - self._period_start_time
        if elapsed < _LOAD_PERIOD_SECONDS:
            return
        load = self._busy_seconds / elapsed
        self._period_start_time = finish_time
        self._busy_seconds = 0
        if load > _MAX_LOAD:
            self.interval_factor = min(self.interval_factor * _FACTOR_STEP, _MAX_FACTOR)
        elif load < _MIN_LOAD:
            self.interval_factor = max(self.interval_factor / _FACTOR_STEP, 1)
