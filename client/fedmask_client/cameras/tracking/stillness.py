"""Telling a person from a poster: a printed face keeps its pixels at fixed frame coordinates.

Boxes cannot show that, because they jitter by more than a sitting person moves. A patch is compared
only with the same position a moment later, never with a face elsewhere or a stored image.
"""

import math
import weakref
from enum import Enum, auto
from typing import NamedTuple

import cv2
import numpy as np

from fedmask.common.arrays import FloatArray
from fedmask_client.cameras.tracking.patch_shift import (
    SEARCH_RADIUS,
    FrameSampler,
    is_camera_shift,
    measure_shift,
)

_INNER_FRACTION = 0.8  # of the box, whose corners show the static background
_MIN_MOVE_WEIGHT = 3.0  # Occlusion or a change of lighting can imitate one move, or two.
_SHIFT_WINDOW_SECONDS = 300.0
_CHANGE_WINDOW_SECONDS = 10.0  # for a move that is not a measured shift, as after an occlusion
_LARGE_MOVE_SIDES = 0.5
_LARGE_MOVE_WEIGHT = 1.5
_VIBRATION_TOLERANCE_RATIO = 2.5  # to a shift that the background has confirmed
_VIBRATION_TOLERANCE_DECAY = 0.998  # per detection
_MAX_VIBRATION = 0.004  # of the frame's long side. A larger shift is a pan, or a passing crowd.
_MIN_VIBRATION_STEP = 0.7  # in pixels
_MAX_VIBRATION_STEP_DETECTIONS = 4
_OCCLUSION_SCORE_DROP = 0.1
_MIN_OCCLUDER_SHIFT = 1.5  # in patch pixels
_MAX_OCCLUSION_GRACE_COUNT = 24  # in detections
_OCCLUSION_GRACE_PER_MATCH = 2
_STATIC_AFTER_SECONDS = 1.5
_REFRESH_SECONDS = 60.0  # The reference follows the daylight.
_REFRESH_SCORE_GAIN = 0.03  # A higher score suggests that the reference was partly occluded.


class _Comparison(Enum):
    IDENTICAL = auto()
    PARTLY_IDENTICAL = auto()
    SHIFTED = auto()
    CHANGED = auto()


class _Move(NamedTuple):
    expiry_time: float
    weight: float
    is_shift: bool
    origin_xy: FloatArray


class StillnessProbe:
    """Counts how often a face has moved, each time relative to its position after the last move.

    Attributes:
        is_static: Whether the face has been unchanged for long enough to be taken for a poster.
    """

    def __init__(self, frame: FrameSampler, xyxy: FloatArray, score: float, now: float) -> None:
        self.is_static = False
        self._center_xy: FloatArray
        self._side: float
        self._moves: list[_Move] = []
        self._detection_count = 0
        self._last_camera_shift: tuple[int, FloatArray] | None = None
        self._vibration_tolerance = 0.0  # in pixels
        self._occlusion_grace_count = 0
        self._still_since = now
        self._last_comparison: tuple[weakref.ref[FrameSampler], _Comparison] | None = None
        self._set_reference(frame, xyxy, score, now)

    @property
    def has_moved(self) -> bool:
        """Whether the face has moved often enough to be a person's."""
        return sum(move.weight for move in self._moves) >= _MIN_MOVE_WEIGHT

    def is_unchanged(self, frame: FrameSampler) -> bool:
        """Return whether `frame` shows the whole reference at its position."""
        return self._compare(frame) is _Comparison.IDENTICAL

    def observe(self, frame: FrameSampler, xyxy: FloatArray, score: float, now: float) -> None:
        """Record a confident detection of the face, with the (4,) box `xyxy`."""
        comparison = self._compare(frame)
        self._detection_count += 1
        self._vibration_tolerance *= _VIBRATION_TOLERANCE_DECAY
        center_xy = (xyxy[:2] + xyxy[2:]) / 2
        is_large = self._is_large_move(self._center_xy, center_xy)
        is_shift = comparison is _Comparison.SHIFTED
        is_changed = comparison is _Comparison.CHANGED
        # A face that was still, or whose score has dropped, is more likely to be partly occluded.
        has_lower_score = score < self._score - _OCCLUSION_SCORE_DROP
        if is_changed and not is_large and (self._occlusion_grace_count or has_lower_score):
            self._occlusion_grace_count = max(self._occlusion_grace_count - 1, 0)
            return
        if is_shift or is_changed:
            self._occlusion_grace_count = 0
            self._moves = [move for move in self._moves if now < move.expiry_time]
            # The box of a partly occluded poster jumps, and then returns.
            if self._moves and not self._is_large_move(self._moves[-1].origin_xy, center_xy):
                is_large = False
            weight = _LARGE_MOVE_WEIGHT if is_large else 1
            expiry_time = now + (_SHIFT_WINDOW_SECONDS if is_shift else _CHANGE_WINDOW_SECONDS)
            self._moves.append(_Move(expiry_time, weight, is_shift, self._center_xy))
            self._still_since = now
            self.is_static = False
            self._set_reference(frame, xyxy, score, now)
            return
        is_identical = comparison is _Comparison.IDENTICAL
        if is_identical:
            grace_count = self._occlusion_grace_count + _OCCLUSION_GRACE_PER_MATCH
            self._occlusion_grace_count = min(grace_count, _MAX_OCCLUSION_GRACE_COUNT)
        if is_identical and now - self._still_since >= _STATIC_AFTER_SECONDS:
            self.is_static = True
            self._moves = [move for move in self._moves if move.is_shift]
        is_outdated = is_identical and now - self._reference_time > _REFRESH_SECONDS
        if is_outdated or (not is_identical and score > self._score + _REFRESH_SCORE_GAIN):
            self._set_reference(frame, xyxy, score, now)

    def rescale(self, scale_xy: FloatArray) -> None:
        """Multiply the reference's position by the (2,) factors for x and y."""
        self._center_xy = self._center_xy * scale_xy
        self._side *= math.sqrt(scale_xy.prod())

    def _is_large_move(self, start_xy: FloatArray, end_xy: FloatArray) -> bool:
        return math.dist(start_xy, end_xy) > _LARGE_MOVE_SIDES * self._side

    def _set_reference(
        self, frame: FrameSampler, xyxy: FloatArray, score: float, now: float
    ) -> None:
        self._center_xy = (xyxy[:2] + xyxy[2:]) / 2
        self._side = _INNER_FRACTION * float((xyxy[2:] - xyxy[:2]).min())
        self._last_camera_shift = None
        self._patch = frame.sample_patch(self._center_xy, self._side)
        self._background_tiles = frame.background_tiles
        self._score = score
        self._reference_time = now

    def _compare(self, frame: FrameSampler) -> _Comparison:
        """Compare the reference with `frame`, once for each frame."""
        if self._last_comparison is None or self._last_comparison[0]() is not frame:
            self._last_comparison = (weakref.ref(frame), self._compare_patches(frame))
        return self._last_comparison[1]

    def _compare_patches(self, frame: FrameSampler) -> _Comparison:
        patch = frame.sample_patch(self._center_xy, self._side)
        if patch.shape != self._patch.shape:  # after `rescale`
            patch = np.asarray(cv2.resize(patch, self._patch.shape), np.float32)
        shift_xy = measure_shift(self._patch, patch)
        if shift_xy is None:
            is_partly_fixed = self._has_fixed_quadrant(frame, patch)
            return _Comparison.PARTLY_IDENTICAL if is_partly_fixed else _Comparison.CHANGED
        if self._is_fixed(frame, shift_xy):
            return _Comparison.IDENTICAL
        # The edge of a passing occluder can dominate the match.
        if abs(shift_xy).max() > _MIN_OCCLUDER_SHIFT and self._has_fixed_quadrant(frame, patch):
            return _Comparison.PARTLY_IDENTICAL
        return _Comparison.SHIFTED

    def _has_fixed_quadrant(self, frame: FrameSampler, patch: FloatArray) -> bool:
        half_side = len(patch) // 2 + SEARCH_RADIUS
        halves = (slice(half_side), slice(-half_side, None))
        for quadrant in ((rows, columns) for rows in halves for columns in halves):
            shift_xy = measure_shift(self._patch[quadrant], patch[quadrant])
            if shift_xy is not None and self._is_fixed(frame, shift_xy):
                return True
        return False

    def _is_fixed(self, frame: FrameSampler, shift_xy: FloatArray) -> bool:
        """Return whether a shift, in patch pixels, is zero or is the camera's vibration.

        The background does not confirm every vibration, so a rapid reversal between two confirmed
        shifts sets a tolerance. A pan does not reverse, and people who sway together are slow.
        """
        if not shift_xy.any():
            return True
        pixel_shift_xy = shift_xy * self._side / (len(self._patch) - 2 * SEARCH_RADIUS)
        distance = math.hypot(*pixel_shift_xy)
        if distance <= self._vibration_tolerance:
            return True
        max_distance = _MAX_VIBRATION * frame.long_side
        if distance > max_distance or not is_camera_shift(
            self._background_tiles, frame.background_tiles, pixel_shift_xy
        ):
            return False
        if self._last_camera_shift:
            detection_index, last_shift_xy = self._last_camera_shift
            is_recent = (
                0 < self._detection_count - detection_index <= _MAX_VIBRATION_STEP_DETECTIONS
            )
            step_xy = pixel_shift_xy - last_shift_xy
            is_reversal = step_xy @ last_shift_xy < 0 and math.hypot(*step_xy) > _MIN_VIBRATION_STEP
            if is_recent and is_reversal:
                tolerance = min(_VIBRATION_TOLERANCE_RATIO * distance, max_distance)
                self._vibration_tolerance = max(self._vibration_tolerance, tolerance)
                self._moves = []
        self._last_camera_shift = (self._detection_count, pixel_shift_xy)
        return True
