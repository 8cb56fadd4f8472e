"""The frame rate and the latency of a camera, over a sliding window."""

from collections import deque
from typing import NamedTuple


class _Sample(NamedTuple):
    finish_time: float
    latency: float


class FrameStats:
    """The frames that were analyzed in the last `window_seconds`, on the monotonic clock."""

    def __init__(self, window_seconds: float) -> None:
        self._window_seconds = window_seconds
        self._samples: deque[_Sample] = deque()

    @property
    def frame_count(self) -> int:
        """The number of frames in the window."""
        return len(self._samples)

    @property
    def fps(self) -> float:
        """The frames per second."""
        return self.frame_count / self._window_seconds

    @property
    def max_latency(self) -> float:
        """The longest time from a frame's decoding to its result, or 0 without frames."""
        return max((sample.latency for sample in self._samples), default=0)

    def record_frame(self, *, decode_time: float, finish_time: float) -> None:
        """Add one analyzed frame."""
        self._samples.append(_Sample(finish_time, latency=finish_time - decode_time))

    def advance_window(self, now: float) -> None:
        """Drop the frames that finished before the window that ends at `now`."""
        while self._samples and now - self._samples[0].finish_time > self._window_seconds:
            self._samples.popleft()
