"""Detecting a turned camera, by comparing the locator's scores in the four rotations."""

import math

import numpy as np

from fedmask.common.arrays import FloatArray, ImageArray
from fedmask.inference.detector import MaskDetector
from fedmask.inference.orientation import (
    MIN_EVIDENCE,
    MIN_NOTABLE_EVIDENCE,
    MIN_PROBE_INTERVAL_SECONDS,
    RotationEvidence,
    weigh_faces,
)
from fedmask.inference.windows import create_windows, sum_input_areas
from fedmask.vision.detections import Detections
from fedmask.vision.rotation import ROTATIONS, rotate_boxes, rotate_image
from fedmask_client.cameras.motion import MotionMap
from fedmask_client.cameras.regions import get_frame_size, pad_boxes, slice_regions
from fedmask_client.cameras.search import SCAN_MARGIN

_MIN_OVERRULING_EVIDENCE = 1.5  # against a rotation that has been confirmed
_MAX_CHANGE_AGE_SECONDS = 1
_MAX_PROBE_AREA = 640 * 360  # in each rotation. A larger area is scaled down.
_FULL_PROBE_PERIOD = 8  # Every eighth probe has full resolution, for scenes with only small faces.
_CONFIRMED_INTERVAL_SECONDS = 15
# The locator's input pixels per second. Probes that find nothing new lower the rate.
_MAX_PIXEL_RATE = 4_000_000
_MIN_PIXEL_RATE = 200_000
_PIXEL_RATE_DECAY = 0.85


class OrientationDetector:
    """Probes the changed regions of frames: often at first, and rarely once they prove upright.

    Args:
        scale: The size of the locator's full-resolution input, relative to a frame.

    Attributes:
        is_confirmed: Whether the evidence shows that the frames are upright.
        was_confirmed: Whether it ever did.
    """

    def __init__(self, scale: float) -> None:
        self.is_confirmed = False
        self.was_confirmed = False
        self._scale = scale
        self._evidence = RotationEvidence()
        self._pixel_rate: float = _MAX_PIXEL_RATE
        self._probe_count = 0
        self._probe_time = -math.inf
        self._next_probe_time = -math.inf

    def detect_rotation(
        self, bgr: ImageArray, detector: MaskDetector, motion: MotionMap, now: float
    ) -> int:
        """Return the clockwise angle that makes `bgr` upright; 0 unless the evidence is clear."""
        if now < self._next_probe_time:
            return 0
        regions = motion.find_changed_regions(max(self._probe_time, now - _MAX_CHANGE_AGE_SECONDS))
        if not len(regions):
            return 0
        self._probe_time = now
        self._probe_count += 1
        scale, input_area = self._choose_scale(regions, motion.frame_wh)
        faces = {
            degrees: locate_rotated(detector, bgr, regions, scale, degrees) for degrees in ROTATIONS
        }
        self._record_probe(weigh_faces(faces), now)
        min_evidence = _MIN_OVERRULING_EVIDENCE if self.was_confirmed else MIN_EVIDENCE
        degrees = self._evidence.decide_rotation(min_evidence)
        self.is_confirmed = degrees == 0
        self.was_confirmed |= self.is_confirmed
        interval = max(len(ROTATIONS) * input_area / self._pixel_rate, MIN_PROBE_INTERVAL_SECONDS)
        self._next_probe_time = now + (_CONFIRMED_INTERVAL_SECONDS if degrees == 0 else interval)
        return degrees or 0

    def _choose_scale(self, regions: FloatArray, frame_wh: tuple[int, int]) -> tuple[float, float]:
        """Return the probe's scale, and its approximate input area in one rotation."""
        padded = pad_boxes(regions, SCAN_MARGIN / self._scale)
        area = sum_input_areas(create_windows(padded, self._scale, frame_wh))
        if area <= _MAX_PROBE_AREA or self._probe_count % _FULL_PROBE_PERIOD == 0:
            return self._scale, area
        return self._scale * math.sqrt(_MAX_PROBE_AREA / area), _MAX_PROBE_AREA

    def _record_probe(self, evidence: dict[int, Detections], now: float) -> None:
        if self.is_confirmed:
            upright, *others = (float(evidence[degrees].score.sum()) for degrees in ROTATIONS)
            if max(others) < upright + MIN_NOTABLE_EVIDENCE:
                return
            self._evidence.clear_upright()  # The camera may have been turned since.
        self._pixel_rate = max(self._pixel_rate * _PIXEL_RATE_DECAY, _MIN_PIXEL_RATE)
        if self._evidence.add_faces(evidence, now):
            self._pixel_rate = _MAX_PIXEL_RATE


def locate_rotated(
    detector: MaskDetector, bgr: ImageArray, regions: FloatArray, scale: float, degrees: int
) -> Detections:
    """Locate the faces around the n >= 1 `regions` that are upright after a clockwise rotation.

    The result has boxes in the pixels of `bgr`, and no landmarks.
    """
    padded = pad_boxes(regions, SCAN_MARGIN / scale).clip(0)
    origin = np.tile(np.floor(padded[:, :2].min(0)), 2)
    (part,) = slice_regions(bgr, np.hstack([origin[:2], padded[:, 2:].max(0)])[None])
    rotated = rotate_image(part, degrees)
    rotated_wh = get_frame_size(rotated)
    window_xyxy = rotate_boxes(padded - origin, get_frame_size(part), degrees)
    faces = detector.locate_in_windows(rotated, create_windows(window_xyxy, scale, rotated_wh))
    xyxy = rotate_boxes(faces.xyxy, rotated_wh, -degrees % 360) + origin
    return Detections.from_boxes(xyxy, score=faces.score)
