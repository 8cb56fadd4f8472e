"""Live previews for the dashboard, and the messages that carry them between processes."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from fedmask.common.arrays import FloatArray, ImageArray
from fedmask.inference.detector import MaskDetector
from fedmask.vision.boxes import compute_iou_matrix, expand_boxes
from fedmask.vision.drawing import draw_detections
from fedmask.vision.images import resize_image
from fedmask.vision.rotation import ROTATIONS
from fedmask_client.cameras.orientation import locate_rotated
from fedmask_client.cameras.pipeline import AnalyzedFrame
from fedmask_client.cameras.regions import get_frame_size, slice_regions

_MAX_PREVIEW_SIDE = 640
_JPEG_QUALITY = 80
_BLUR_GRID_WH = (3, 3)
_BLUR_MARGIN_FRACTION = 0.3
_COARSE_SCAN_SIDE = 256  # for faces that are too large for the full resolution
_REFRESH_INTERVAL_SECONDS = 10


@dataclass(frozen=True, kw_only=True)
class PreviewRequest:
    """Asks a camera's process for a preview, with or without blurred faces."""

    blurred: bool


@dataclass(frozen=True)
class PreviewResponse:
    """Answers `request`. `jpeg` is None if the camera has no recent frame."""

    request: PreviewRequest
    jpeg: bytes | None


class PreviewFaceFinder:
    """Finds every face to blur, which the pipeline does not: it skips regions and frames.

    It searches at full resolution whatever has changed since its previous frame, also outside the
    `include` zones, and in all rotations while the right one is unknown.
    """

    def __init__(self) -> None:
        self._previous_frame: AnalyzedFrame | None = None
        self._refresh_time = -math.inf
        self._face_xyxy: FloatArray = np.empty((0, 4), np.float32)

    def find_faces(self, frame: AnalyzedFrame, detector: MaskDetector) -> FloatArray:
        """Return the (n, 4) boxes of the possible faces and of the tracks in `frame`."""
        previous = self._previous_frame
        if (
            previous
            and (previous.geometry, previous.is_upright) == (frame.geometry, frame.is_upright)
            and frame.timestamp - self._refresh_time < _REFRESH_INTERVAL_SECONDS
        ):
            since = previous.timestamp
        else:
            since = -math.inf
            self._refresh_time = frame.timestamp
            self._face_xyxy = self._face_xyxy[:0]
        regions = frame.motion.find_changed_regions(since)
        if len(regions):
            # A face of which only a part has changed is searched for as a whole.
            is_stale = (compute_iou_matrix(self._face_xyxy, regions) > 0).any(1)
            regions = np.vstack([regions, self._face_xyxy[is_stale]])
            found_xyxy = _locate_all_faces(frame, regions, detector)
            self._face_xyxy = np.vstack([self._face_xyxy[~is_stale], found_xyxy])
        self._previous_frame = frame
        return np.vstack([self._face_xyxy, frame.tracks.xyxy])


def render_preview(frame: AnalyzedFrame, blur_xyxy: FloatArray | None) -> bytes:
    """Encode a downscaled JPEG of `frame` and its classified tracks, with (n, 4) boxes blurred."""
    width, height = get_frame_size(frame.bgr)
    scale = min(_MAX_PREVIEW_SIDE / max(width, height), 1)
    preview_wh = (max(round(width * scale), 1), max(round(height * scale), 1))
    preview = resize_image(frame.bgr, preview_wh)
    if blur_xyxy is not None:
        _blur_faces(preview, blur_xyxy * scale)
        preview = frame.zones.black_out_excluded(preview)  # Blurring smears over the zones' edges.
    classified = frame.tracks[frame.tracks.probabilities.any(1)]
    draw_detections(preview, replace(classified, xyxy=classified.xyxy * scale))
    _, jpeg = cv2.imencode(".jpg", preview, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
    return jpeg.tobytes()


def _locate_all_faces(
    frame: AnalyzedFrame, regions: FloatArray, detector: MaskDetector
) -> FloatArray:
    frame_side = max(frame.geometry.delivered_wh)
    preview_scale = _MAX_PREVIEW_SIDE / frame_side
    passes = [(max(frame.geometry.input_scale, preview_scale), 0)]
    rotations = ROTATIONS[:1] if frame.is_upright else ROTATIONS
    passes += [(preview_scale, degrees) for degrees in rotations[1:]]
    passes += [(_COARSE_SCAN_SIDE / frame_side, degrees) for degrees in rotations]
    return np.vstack(
        [locate_rotated(detector, frame.bgr, regions, *arguments).xyxy for arguments in passes]
    )


def _blur_faces(bgr: ImageArray, xyxy: FloatArray) -> None:
    """Replace each box, in place, by an interpolation of its mean colors on a coarse grid."""
    for region in slice_regions(bgr, expand_boxes(xyxy, _BLUR_MARGIN_FRACTION)):
        if region.size:
            grid = cv2.resize(region, _BLUR_GRID_WH, interpolation=cv2.INTER_AREA)
            region[:] = cv2.resize(grid, get_frame_size(region))
