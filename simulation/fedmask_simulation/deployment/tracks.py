"""Tracks that are imitated from still images, and followed by the deployed `Tracker`."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from fedmask.common.arrays import FloatArray, ImageArray, IntArray
from fedmask.common.progress import track_progress
from fedmask.data.face_crops import FaceCrops
from fedmask.vision.crops import extract_crops
from fedmask.vision.detections import Detections
from fedmask.vision.images import read_image, resize_image
from fedmask.vision.labels import UNLABELED
from fedmask_client.camera_config import CameraConfig
from fedmask_client.cameras.tracker import Tracker
from fedmask_client.storage.crops import MAX_PSEUDO_LABEL_UNCERTAINTY
from fedmask_client.storage.tracks import TrackResult, compute_margin_uncertainty
from fedmask_simulation.deployment.face_pools import FacePool
from fedmask_simulation.deployment.predictions import Model
from fedmask_simulation.experiments.conditions import Condition

# The person approaches. In the middle frame, the face has its size in the still image.
_FRAME_SCALES = np.geomspace(1 / 1.6, 1.6, 5)
_FRAME_INTERVAL_SECONDS = 0.6
_STEP_PER_FRAME = 0.6  # as a fraction of the box's width
_CONTEXT_MARGIN = 0.3  # around the box, as a fraction of its longer side
_BOX_JITTER_STD = 0.04  # as a fraction of the box's size
_MAX_BLUR_SIGMA = 1.2  # in pixels


class _Frame(NamedTuple):
    bgr: ImageArray
    xyxy: FloatArray  # (1, 4), as a locator would detect it


class TrackImitator:
    """Turns faces into the tracks that a camera with `model` would store. Results are cached."""

    def __init__(self, condition: Condition, model: Model, camera: CameraConfig) -> None:
        self._condition = condition
        self._model = model
        self._camera = camera
        self._tracks: dict[int, TrackResult | None] = {}

    def imitate_tracks(self, pool: FacePool) -> list[TrackResult]:
        """Return each face's track, except where the tracker stores nothing."""
        face_ids = pool.faces.group.tolist()
        faces = zip(face_ids, pool.list_images(), pool.xyxy, strict=True)
        missing = [face for face in faces if face[0] not in self._tracks]
        for face_id, image, xyxy in track_progress(missing, "Imitating tracks", len(missing)):
            rng = np.random.default_rng(face_id)
            region, region_xyxy = _cut_region(read_image(image.path), xyxy)
            frames = [self._render_frame(region, region_xyxy, s, rng) for s in _FRAME_SCALES]
            self._tracks[face_id] = self._track_face(frames)
        return [track for face_id in face_ids if (track := self._tracks[face_id])]

    def _render_frame(
        self, region: ImageArray, xyxy: FloatArray, scale: float, rng: np.random.Generator
    ) -> _Frame:
        height, width = region.shape[:2]
        resized = resize_image(region, (round(scale * width), round(scale * height)))
        sigma = _MAX_BLUR_SIGMA * (1 - rng.random())  # OpenCV rejects 0.
        blurred = np.asarray(cv2.GaussianBlur(resized, (0, 0), sigma), np.uint8)
        jitter = rng.normal(0, _BOX_JITTER_STD, 4) * np.tile(xyxy[2:] - xyxy[:2], 2)
        detected_xyxy = (scale * (xyxy + jitter)).astype(np.float32)
        return _Frame(self._condition(blurred, rng), detected_xyxy[None])

    def _track_face(self, frames: list[_Frame]) -> TrackResult | None:
        crops = np.concatenate([extract_crops(*frame) for frame in frames])
        probabilities = self._model.predict_probabilities(crops)
        tracker = Tracker(self._camera)
        for index, frame in enumerate(frames):
            # A frame has only the region around the face, so its coordinates grow with the face.
            tracker.rescale(np.full(2, _FRAME_SCALES[1] / _FRAME_SCALES[0]))
            # The tracker takes a face that stays in its position for a poster.
            offset = round(index * _STEP_PER_FRAME * float(frame.xyxy[0, 2] - frame.xyxy[0, 0]))
            bgr = np.pad(frame.bgr, ((0, 0), (offset, 0), (0, 0)))
            xyxy = frame.xyxy + np.array([offset, 0, offset, 0], np.float32)
            detections = Detections.from_boxes(xyxy, probabilities=probabilities[[index]])
            tracker.update(bgr, detections, index * _FRAME_INTERVAL_SECONDS)
        return next((track for track in tracker.finalize_tracks(math.inf) if track.crops), None)


def collect_unlabeled_faces(tracks: list[TrackResult]) -> FaceCrops:
    """Return the stored crops of `tracks`, with a group for each track and without labels."""
    return FaceCrops.concatenate([_label_crops(track, UNLABELED) for track in tracks])


def collect_pseudo_labeled_faces(tracks: list[TrackResult], max_groups: int) -> FaceCrops:
    """Return the crops of the first `max_groups` confident tracks, labeled by their votes."""
    groups = [
        _label_crops(track, int(track.probabilities.argmax()))
        for track in tracks
        if compute_margin_uncertainty(track.probabilities) < MAX_PSEUDO_LABEL_UNCERTAINTY
    ]
    return FaceCrops.concatenate(groups[:max_groups])


def _label_crops(track: TrackResult, label: int) -> tuple[ImageArray, IntArray]:
    return np.stack(track.crops), np.full(len(track.crops), label)


def _cut_region(bgr: ImageArray, xyxy: FloatArray) -> tuple[ImageArray, FloatArray]:
    """Return the part of an image around the (4,) box, and the box in its coordinates."""
    margin = _CONTEXT_MARGIN * (xyxy[2:] - xyxy[:2]).max()
    left, top = np.floor(xyxy[:2] - margin).clip(min=0).astype(int)
    right, bottom = np.ceil(xyxy[2:] + margin).astype(int)
    return bgr[top:bottom, left:right], xyxy - np.array([left, top, left, top])
