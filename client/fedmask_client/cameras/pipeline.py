"""The analysis of a camera's frames: rotation, zones, search and tracking."""

import math
from dataclasses import dataclass

import numpy as np

from fedmask.common.arrays import FloatArray, ImageArray
from fedmask.inference.detector import MaskDetector
from fedmask.inference.localization import get_auto_side
from fedmask.inference.runtime import InMemoryModel
from fedmask.vision.detections import Detections
from fedmask.vision.rotation import rotate_image, rotate_points
from fedmask_client.camera_config import CameraConfig
from fedmask_client.cameras.motion import MotionDetector, MotionMap
from fedmask_client.cameras.orientation import OrientationDetector
from fedmask_client.cameras.regions import get_frame_size
from fedmask_client.cameras.search import FaceSearch
from fedmask_client.cameras.tracker import MIN_TRACKING_SCORE, Tracker
from fedmask_client.cameras.zones import ZoneMasks
from fedmask_client.storage.tracks import TrackResult


def create_camera_detector(
    config: CameraConfig, *, threads: int, model: InMemoryModel | None = None
) -> MaskDetector:
    """Load the detector for a `FramePipeline`, by default with the shipped classifier."""
    min_score = min(MIN_TRACKING_SCORE, config.min_score or 1)
    return MaskDetector(
        side=config.side,
        min_score=min_score,
        threads=threads,
        model=model or (),
        device=config.device,
    )


@dataclass(frozen=True)
class FrameGeometry:
    """How a camera's frames are transformed.

    Attributes:
        delivered_wh: Their size before the rotation.
        rotation: The clockwise angle that makes them upright.
        input_side: The long side of the locator's full-resolution input.
    """

    delivered_wh: tuple[int, int]
    rotation: int
    input_side: int

    @property
    def upright_wh(self) -> tuple[int, int]:
        """The frames' size after the rotation."""
        return self.delivered_wh[::-1] if self.rotation % 180 else self.delivered_wh

    @property
    def input_scale(self) -> float:
        """The size of the locator's full-resolution input, relative to a frame."""
        return self.input_side / max(self.delivered_wh)


@dataclass(frozen=True)
class AnalyzedFrame:
    """An upright frame, with its `exclude` zones blacked out, and what is known about it.

    Attributes:
        timestamp: The time that was passed with it.
        tracks: The predicted boxes of all tracks, also of those that were just missed, with their
            class votes. A track without votes has zeros.
        is_upright: False while `rotate=auto` has no evidence for the rotation.
    """

    bgr: ImageArray
    timestamp: float
    geometry: FrameGeometry
    zones: ZoneMasks
    motion: MotionMap
    tracks: Detections
    is_upright: bool


class _Stages:
    """The state that is valid for one `geometry`."""

    def __init__(self, config: CameraConfig, geometry: FrameGeometry) -> None:
        frame_wh = geometry.delivered_wh
        self.geometry = geometry
        self.zones = ZoneMasks(config, frame_wh, geometry.rotation)
        self.motion_detector = MotionDetector(geometry.upright_wh, geometry.input_scale)
        self.search = FaceSearch(geometry.input_scale, self.zones)
        self.orientation = None
        if config.rotate == "auto":
            self.orientation = OrientationDetector(geometry.input_scale)
        self.line_xy: FloatArray | None = None
        if config.line:
            self.line_xy = rotate_points(
                np.array(config.line) * frame_wh, frame_wh, geometry.rotation
            )


class FramePipeline:
    """Turns a camera's frames into one `TrackResult` for each person. It reads no clock.

    Args:
        config: The camera's settings.
        exhaustive: Whether to search all of every frame and classify every face, as a reference.
        initial_rotation: The first assumption for `rotate=auto`.

    Attributes:
        rotation: The clockwise angle that is applied to the next frame.
        was_rotation_confirmed: Whether any rotation was ever confirmed by the frames.
        scan_interval_factor: Multiplies the time between scans for new faces.
        latest_frame: The frame that was processed last. Other threads may read it.
    """

    def __init__(
        self, config: CameraConfig, *, exhaustive: bool = False, initial_rotation: int = 0
    ) -> None:
        self.rotation = initial_rotation if config.rotate == "auto" else config.rotate
        self.was_rotation_confirmed = False
        self.scan_interval_factor = 1.0
        self.latest_frame: AnalyzedFrame | None = None
        self._config = config
        self._is_exhaustive = exhaustive
        self._tracker = Tracker(config)
        self._stages: _Stages | None = None
        self._flushed_results: list[TrackResult] = []

    def process_frame(self, delivered: ImageArray, now: float, detector: MaskDetector) -> None:
        """Analyze the BGR frame `delivered`. `now` is in seconds, and must not decrease."""
        stages = self._get_stages(get_frame_size(delivered))
        bgr = stages.zones.black_out_excluded(rotate_image(delivered, self.rotation))
        motion = stages.motion_detector.update(bgr, now)
        if orientation := stages.orientation:
            if degrees := orientation.detect_rotation(bgr, detector, motion, now):
                self._turn_frames(degrees, keep_tracks=orientation.was_confirmed)
                stages = self._get_stages(get_frame_size(delivered))
                bgr = rotate_image(bgr, degrees)
                motion = stages.motion_detector.update(bgr, now)
            self.was_rotation_confirmed |= orientation.was_confirmed

        if self._is_exhaustive:
            detections = detector(bgr)
            counted = detections[stages.zones.are_counted(detections.xyxy)]
            self._tracker.update(bgr, counted, now, line_xy=stages.line_xy)
        else:
            stages.search.interval_factor = self.scan_interval_factor
            track_xyxy = self._tracker.predict_boxes(now)
            result = stages.search.find_faces(bgr, detector, motion, track_xyxy, now)
            self._tracker.update(
                bgr,
                result.detections,
                now,
                classify=lambda xyxy: detector.classify(bgr, xyxy).probabilities,
                was_searched=result.was_searched,
                line_xy=stages.line_xy,
            )

        tracks = Detections.from_boxes(
            self._tracker.predict_boxes(now), probabilities=self._tracker.get_probabilities(now)
        )
        is_upright = stages.orientation is None or stages.orientation.is_confirmed
        self.latest_frame = AnalyzedFrame(
            bgr, now, stages.geometry, stages.zones, motion, tracks, is_upright
        )

    def finalize_tracks(self, now: float) -> list[TrackResult]:
        """Return the results that are complete at `now`; with `math.inf`, all remaining ones."""
        results = self._flushed_results + self._tracker.finalize_tracks(now)
        self._flushed_results = []
        return results

    def _get_stages(self, delivered_wh: tuple[int, int]) -> _Stages:
        """Return the stages for frames of this size, which are new after any change."""
        previous = self._stages
        if previous and previous.geometry.delivered_wh == delivered_wh:
            return previous
        input_side = self._config.side or get_auto_side(max(delivered_wh))
        geometry = FrameGeometry(delivered_wh, self.rotation, input_side)
        if previous:
            self._tracker.rescale(np.divide(geometry.upright_wh, previous.geometry.upright_wh))
        self._stages = _Stages(self._config, geometry)
        return self._stages

    def _turn_frames(self, degrees: int, *, keep_tracks: bool) -> None:
        """Add `degrees` to the rotation. Tracks from a rotation that was never right are noise."""
        if keep_tracks:
            self._flushed_results += self._tracker.finalize_tracks(math.inf)
        self.rotation = (self.rotation + degrees) % 360
        self._tracker = Tracker(self._config)
        self._stages = None
