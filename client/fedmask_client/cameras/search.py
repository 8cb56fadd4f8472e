"""Choosing where the locator searches in each frame, instead of searching all of every frame.

Scans of the changed regions discover faces. Between scans, a small window follows each known face.
Resolution is never traded for speed: small faces are always searched at full resolution.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from fedmask.common.arrays import BoolArray, FloatArray, ImageArray
from fedmask.inference.detector import MaskDetector
from fedmask.inference.windows import Window, create_windows, sum_input_areas
from fedmask.vision.boxes import get_longer_sides
from fedmask.vision.detections import Detections
from fedmask_client.cameras.known_faces import MIN_CANDIDATE_SCORE, TRACK_MARGIN, KnownFaces
from fedmask_client.cameras.motion import MotionMap
from fedmask_client.cameras.regions import overlap_any, pad_boxes
from fedmask_client.cameras.zones import ZoneMasks

SCAN_MARGIN = 32
"""The context around a changed region, in pixels of the locator's input."""

_REFRESH_INTERVAL_SECONDS = 30  # Still regions are scanned too, in case a change went unnoticed.

# A window scales a larger face down to about this side, in pixels, in steps of half an octave.
_WINDOW_FACE_SIDE = 32
_MIN_WINDOW_MARGIN = 20  # in pixels of the locator's input. Less context lowers the scores.

# A scan covers a face that is this far inside it and at most this large, in the same pixels.
_MIN_COVERED_BORDER = 8
_MAX_COVERED_SIDE = 200


@dataclass(frozen=True)
class _ScanLevel:
    """One resolution at which changed regions are scanned. A smaller area is scanned more often.

    Attributes:
        scale: Relative to the full resolution.
        pixel_rate: The locator's input pixels per second that determine the interval.
        min_interval: The lower bound of the interval, in seconds.
        max_interval: Its upper bound.
    """

    scale: float
    pixel_rate: float
    min_interval: float
    max_interval: float


# Small faces are distant, so they move slowly and stay in view for long.
_FULL_LEVEL = _ScanLevel(1, 900_000, 0.3, 1.5)
_COARSE_LEVELS = (_ScanLevel(1 / 2, 700_000, 0.15, 0.5), _ScanLevel(1 / 6, 200_000, 0.15, 0.25))


class SearchResult(NamedTuple):
    """A frame's faces, and a function that tells which of (n, 4) boxes the search covered."""

    detections: Detections
    was_searched: Callable[[FloatArray], BoolArray]


class FaceSearch:
    """Searches the successive frames of one size and rotation.

    Args:
        scale: The size of the locator's full-resolution input, relative to a frame.
        zones: Regions outside the `include` zones are not scanned.

    Attributes:
        interval_factor: Multiplies the time between scans, on an overloaded machine.
    """

    def __init__(self, scale: float, zones: ZoneMasks) -> None:
        self.interval_factor = 1.0
        self._scale = scale
        self._zones = zones
        self._scan_times = dict.fromkeys((_FULL_LEVEL, *_COARSE_LEVELS), -math.inf)
        self._refresh_time = -math.inf
        self._known_faces = KnownFaces()

    def find_faces(
        self,
        bgr: ImageArray,
        detector: MaskDetector,
        motion: MotionMap,
        track_xyxy: FloatArray,
        now: float,
    ) -> SearchResult:
        """Return the counted faces in the scans that are due, and near the (n, 4) `track_xyxy`."""
        known_xyxy, margins = self._known_faces.select_due_faces(track_xyxy, motion, now)
        scan_windows = self._plan_scan(_FULL_LEVEL, motion, now)
        coarse_windows = self._plan_coarse_scans(motion, now, has_full_scan=bool(scan_windows))
        proposals = self._locate_counted_faces(bgr, detector, coarse_windows)
        proposed_xyxy = proposals.xyxy[proposals.score >= MIN_CANDIDATE_SCORE]
        proposed_xyxy = proposed_xyxy[
            ~overlap_any(proposed_xyxy, np.vstack([track_xyxy, known_xyxy]))
        ]

        face_xyxy = np.vstack([known_xyxy, proposed_xyxy])
        margins = np.concatenate([margins, np.full(len(proposed_xyxy), TRACK_MARGIN)])
        is_pending = ~_are_covered(scan_windows, face_xyxy)
        face_windows = self._create_face_windows(face_xyxy[is_pending], margins[is_pending], motion)
        detections = self._locate_counted_faces(bgr, detector, scan_windows + face_windows)
        # Verifying a tracked face in every frame would cost more than locating it.
        is_tracked = overlap_any(detections.xyxy, track_xyxy)
        detections = detector.verify_faces(bgr, detections, is_exempt=is_tracked)
        self._known_faces.record_detections(detections, np.vstack([track_xyxy, known_xyxy]))
        was_searched = partial(_were_searched, scan_windows, face_xyxy, motion.frame_wh)
        return SearchResult(detections, was_searched)

    def _locate_counted_faces(
        self, bgr: ImageArray, detector: MaskDetector, windows: Sequence[Window]
    ) -> Detections:
        faces = detector.locate_in_windows(bgr, windows)
        return faces[self._zones.are_counted(faces.xyxy)]

    def _plan_coarse_scans(
        self, motion: MotionMap, now: float, *, has_full_scan: bool
    ) -> list[Window]:
        """Return the windows of the coarse scans. A full scan replaces all but the coarsest."""
        levels: Sequence[_ScanLevel] = _COARSE_LEVELS
        if has_full_scan:
            self._scan_times.update(dict.fromkeys(levels[:-1], now))
            levels = levels[-1:]
        return [window for level in levels for window in self._plan_scan(level, motion, now)]

    def _plan_scan(self, level: _ScanLevel, motion: MotionMap, now: float) -> list[Window]:
        """Return the windows that changed since `level`'s last scan, if its next one is due."""
        since = self._scan_times[level]
        elapsed = (now - since) / self.interval_factor
        if elapsed < level.min_interval:
            return []
        if level is _FULL_LEVEL and now - self._refresh_time >= _REFRESH_INTERVAL_SECONDS:
            self._refresh_time = now
            since = -math.inf
        scale = self._scale * level.scale
        regions = motion.find_changed_regions(since)
        if not len(regions):
            return []
        regions = pad_boxes(regions, SCAN_MARGIN / scale)
        regions = regions[self._zones.overlap_included(regions)]
        windows = create_windows(regions, scale, motion.frame_wh)
        interval = min(sum_input_areas(windows) / level.pixel_rate, level.max_interval)
        if not windows or elapsed < interval:
            return []
        self._scan_times[level] = now
        return windows

    def _create_face_windows(
        self, xyxy: FloatArray, margins: FloatArray, motion: MotionMap
    ) -> list[Window]:
        if not len(xyxy):
            return []
        sides = get_longer_sides(xyxy)
        excess = np.maximum(sides * self._scale / _WINDOW_FACE_SIDE, 1)
        scales = self._scale / 2 ** (np.floor(2 * np.log2(excess)) / 2)
        padded = pad_boxes(xyxy, np.maximum(margins * sides, _MIN_WINDOW_MARGIN / scales))
        return create_windows(padded, scales, motion.frame_wh)


def _are_covered(windows: Sequence[Window], xyxy: FloatArray) -> BoolArray:
    """Return for each of the (n, 4) boxes whether a window contains it with some context."""
    if not windows:
        return np.zeros(len(xyxy), bool)
    table = np.array(windows)
    borders = (xyxy[:, None] - table[:, :4]) * (1, 1, -1, -1) * table[:, 4:]
    is_small = get_longer_sides(xyxy)[:, None] * table[:, 4] <= _MAX_COVERED_SIDE
    return np.asarray(((borders >= _MIN_COVERED_BORDER).all(-1) & is_small).any(1))


def _were_searched(
    windows: Sequence[Window], face_xyxy: FloatArray, frame_wh: tuple[int, int], xyxy: FloatArray
) -> BoolArray:
    """A box that has left the frame counts as searched, so that its track is lost."""
    is_outside = (xyxy[:, 2:] <= 0).any(1) | (xyxy[:, :2] >= frame_wh).any(1)
    return np.asarray(is_outside | overlap_any(xyxy, face_xyxy) | _are_covered(windows, xyxy))
