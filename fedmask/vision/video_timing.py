"""Repairing a video's timestamps, which may be missing, repeat, go back or jump."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from statistics import median

# ffplay's limits on a frame's duration, for formats whose clock may be reset and for the others.
MAX_STREAM_GAP_SECONDS = 10
MAX_FILE_GAP_SECONDS = 3600

_INTERVAL_HISTORY_LENGTH = 9
_JITTER_FRAME_COUNT = 4  # A step back by at most this many frames is no reset of the clock.
_CATCH_UP_FRACTION = 0.25  # of an interval, between frames that are ahead of their timestamps
_MIN_OUTLIER_SECONDS = 1


class Timeline:
    """Turns a source's timestamps into strictly increasing ones, and keeps those that are valid.

    Args:
        start_timestamp: The result for a first frame without a timestamp.
        nominal_interval: The seconds between frames, until timestamps show the actual interval.
        max_gap: A longer gap, in seconds, is a jump of the clock and is closed.
    """

    def __init__(self, start_timestamp: float, nominal_interval: float, max_gap: float) -> None:
        self._start_timestamp = start_timestamp
        self._intervals = deque([nominal_interval], _INTERVAL_HISTORY_LENGTH)
        self._max_gap = max_gap
        self._offset = 0.0
        self._previous_input: float | None = None
        self._previous_output: float | None = None

    def repair_timestamp(self, timestamp: float | None) -> float:
        """Return the presentation time of the next frame, whose own is `timestamp`."""
        if timestamp == self._previous_input:
            timestamp = None
        elif timestamp is not None:
            self._previous_input = timestamp
        if self._previous_output is None:
            self._previous_output = self._start_timestamp if timestamp is None else timestamp
        else:
            self._previous_output = self._advance(self._previous_output, timestamp)
        return self._previous_output

    def _advance(self, previous: float, timestamp: float | None) -> float:
        interval = median(self._intervals)
        if timestamp is None:
            return previous + interval
        gap = timestamp + self._offset - previous
        tolerance = _JITTER_FRAME_COUNT * interval
        if 0 < gap <= max(self._max_gap, tolerance):
            self._intervals.append(gap)
            return timestamp + self._offset
        if -tolerance <= gap <= 0:
            return previous + _CATCH_UP_FRACTION * interval
        self._offset = previous + interval - timestamp
        return previous + interval


def clear_outliers[T](
    frames: Iterable[tuple[T, float | None]],
) -> Iterator[tuple[T, float | None]]:
    """Replace by None a timestamp that is far from its neighbors, which are close to each other.

    Each frame is delayed until the next one has been read.
    """
    previous: float | None = None
    for current, following in pairwise(chain(frames, [None])):
        assert current is not None
        frame, timestamp = current
        if following and _is_outlier(previous, timestamp, following[1]):
            timestamp = None
        yield frame, timestamp
        previous = timestamp


def _is_outlier(previous: float | None, current: float | None, following: float | None) -> bool:
    if previous is None or current is None or following is None:
        return False
    distance = min(abs(current - previous), abs(current - following))
    return distance > max(abs(following - previous), _MIN_OUTLIER_SECONDS)
