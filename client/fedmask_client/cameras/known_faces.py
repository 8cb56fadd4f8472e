"""Choosing which of the known faces to search for in a frame."""

import math

import numpy as np

from fedmask.common.arrays import FloatArray
from fedmask.inference.detector import DEFAULT_MIN_SCORE
from fedmask.vision.detections import Detections
from fedmask_client.cameras.motion import MotionMap
from fedmask_client.cameras.regions import overlap_any

MIN_CANDIDATE_SCORE = 0.3
"""A face that has no track yet is followed from this score."""

TRACK_MARGIN = 0.6
"""The margin that is searched around a predicted box, as a fraction of its side."""

_NEW_FACE_MARGIN = 1.5  # A new face's velocity is unknown.

_SETTLE_SECONDS = 1.0  # A face is still after its pixels have not changed for this long.
_STILL_INTERVAL_SECONDS = 0.5

_NO_BOXES: FloatArray = np.empty((0, 4), np.float32)


class KnownFaces:
    """Remembers the last detections. Call its two methods alternately, once for each frame.

    Tracks, and detections without a track, are due in each frame, or twice a second while they are
    still. Skipping frames for a moving face would cost the tracker its evidence of that movement.
    """

    def __init__(self) -> None:
        self._candidate_xyxy = _NO_BOXES
        self._new_xyxy = _NO_BOXES
        self._still_search_time = -math.inf

    def select_due_faces(
        self, track_xyxy: FloatArray, motion: MotionMap, now: float
    ) -> tuple[FloatArray, FloatArray]:
        """Return the (n, 4) boxes to search around, and the (n,) margins as fractions of them."""
        is_untracked = ~overlap_any(self._candidate_xyxy, track_xyxy)
        xyxy = np.vstack([track_xyxy, self._candidate_xyxy[is_untracked]])
        if now - self._still_search_time >= _STILL_INTERVAL_SECONDS:
            self._still_search_time = now
        elif len(xyxy):
            xyxy = xyxy[motion.have_changed(xyxy, now - _SETTLE_SECONDS)]
        is_new = overlap_any(xyxy, self._new_xyxy)
        return xyxy, np.where(is_new, _NEW_FACE_MARGIN, TRACK_MARGIN)

    def record_detections(self, detections: Detections, known_xyxy: FloatArray) -> None:
        """Record a frame's `detections`, which are new unless near the (n, 4) `known_xyxy`."""
        xyxy, score = detections.xyxy, detections.score
        self._candidate_xyxy = xyxy[score >= MIN_CANDIDATE_SCORE]
        self._new_xyxy = xyxy[(score >= DEFAULT_MIN_SCORE) & ~overlap_any(xyxy, known_xyxy)]
