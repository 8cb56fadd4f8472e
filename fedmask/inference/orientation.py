"""Finding the rotation that makes frames upright, from the locator's scores in all four."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fedmask.common.arrays import FloatArray, ImageArray
from fedmask.inference.detector import MaskDetector
from fedmask.vision.boxes import SAME_FACE_IOU, compute_iou_matrix
from fedmask.vision.detections import Detections
from fedmask.vision.rotation import ROTATIONS, rotate_boxes, rotate_image

MIN_EVIDENCE = 0.5
MIN_NOTABLE_EVIDENCE = 0.15
"""A face with less evidence does not make probes more frequent."""
MIN_PROBE_INTERVAL_SECONDS = 0.15

# A face is evidence for the rotation in which it scores highest, by its score above the baseline.
_BASELINE_SCORE = 0.6
_MIN_EVIDENCE_RATIO = 3
_MIN_TURNING_POSITIONS = 4  # Someone who walks soon has these, unlike people who lie in beds.
_EVIDENCE_LIFETIME_SECONDS = 60
_MAX_PROBE_INTERVAL_SECONDS = 2
_PROBE_INTERVAL_GROWTH = 1.5


class _Entry(NamedTuple):
    xyxy: FloatArray
    weight: float
    time: float


class RotationEvidence:
    """The recent evidence for each clockwise rotation, with one entry for each position."""

    def __init__(self) -> None:
        self._entries: dict[int, list[_Entry]] = {degrees: [] for degrees in ROTATIONS}

    def add_faces(self, evidence: dict[int, Detections], now: float) -> bool:
        """Add a result of `weigh_faces`, and return whether a notable face is at a new position."""
        has_new_position = False
        min_time = now - _EVIDENCE_LIFETIME_SECONDS
        for degrees, faces in evidence.items():
            entries = [entry for entry in self._entries[degrees] if entry.time > min_time]
            self._entries[degrees] = entries
            for xyxy, weight in zip(faces.xyxy, faces.score.tolist(), strict=True):
                is_new = _add_entry(entries, _Entry(xyxy, weight, now))
                has_new_position |= is_new and weight >= MIN_NOTABLE_EVIDENCE
        return has_new_position

    def clear_upright(self) -> None:
        """Discard the evidence for the rotation 0."""
        self._entries[0] = []

    def decide_rotation(self, min_turning_evidence: float = MIN_EVIDENCE) -> int | None:
        """Return the clearly best rotation, if any. All but 0 need `min_turning_evidence`."""
        totals = {
            degrees: sum(entry.weight for entry in entries)
            for degrees, entries in self._entries.items()
        }
        best, second = sorted(totals, key=totals.__getitem__, reverse=True)[:2]
        minimum = min_turning_evidence if best else MIN_EVIDENCE
        is_clear = totals[best] >= max(minimum, _MIN_EVIDENCE_RATIO * totals[second])
        has_positions = not best or len(self._entries[best]) >= _MIN_TURNING_POSITIONS
        return best if is_clear and has_positions else None


class RotationSearch:
    """Probes whole frames of one video until the evidence is clear, less often while it is idle.

    Attributes:
        rotation: The clockwise angle that makes the frames upright; None until it is known.
    """

    def __init__(self, detector: MaskDetector) -> None:
        self.rotation: int | None = None
        self._detector = detector
        self._evidence = RotationEvidence()
        self._interval = MIN_PROBE_INTERVAL_SECONDS
        self._due_time = -math.inf

    def is_probe_due(self, timestamp: float) -> bool:
        """Return whether the frame at `timestamp` should be passed to `probe_frame`."""
        return self.rotation is None and timestamp >= self._due_time

    def probe_frame(self, bgr: ImageArray, timestamp: float) -> None:
        """Locate the faces of `bgr` in each rotation, and update `rotation`."""
        faces = {}
        for degrees in ROTATIONS:
            rotated = rotate_image(bgr, degrees)
            found = self._detector.locate(rotated)
            xyxy = rotate_boxes(found.xyxy, (rotated.shape[1], rotated.shape[0]), -degrees % 360)
            faces[degrees] = Detections.from_boxes(xyxy, score=found.score)
        if self._evidence.add_faces(weigh_faces(faces), timestamp):
            self._interval = MIN_PROBE_INTERVAL_SECONDS
        self._due_time = timestamp + self._interval
        self._interval = min(self._interval * _PROBE_INTERVAL_GROWTH, _MAX_PROBE_INTERVAL_SECONDS)
        self.rotation = self._evidence.decide_rotation()


def weigh_faces(faces: dict[int, Detections]) -> dict[int, Detections]:
    """Keep each face only in its best rotation, with its evidence as the score.

    `faces` has the faces that were found in each rotation, all in the unrotated frame's pixels.
    """
    everything = Detections.concatenate(list(faces.values()))
    evidence = {}
    for degrees, found in faces.items():
        overlaps = compute_iou_matrix(found.xyxy, everything.xyxy) >= SAME_FACE_IOU
        is_best = found.score >= (overlaps * everything.score).max(1, initial=0)
        kept = found[is_best & (found.score > _BASELINE_SCORE)]
        evidence[degrees] = replace(kept, score=kept.score - _BASELINE_SCORE)
    return evidence


def _add_entry(entries: list[_Entry], new: _Entry) -> bool:
    """Keep the best evidence for each position, and return whether the position is new."""
    boxes = np.array([entry.xyxy for entry in entries]).reshape(-1, 4)
    (iou,) = compute_iou_matrix(new.xyxy[None], boxes)
    if not entries or iou.max() < SAME_FACE_IOU:
        entries.append(new)
        return True
    index = int(iou.argmax())
    entries[index] = _Entry(boxes[index], max(entries[index].weight, new.weight), new.time)
    return False
