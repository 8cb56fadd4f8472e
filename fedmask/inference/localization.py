"""Locating the faces in an image: resizing, one or two network passes, and suppression."""

from dataclasses import replace

import cv2
import numpy as np

from fedmask.common.arrays import FloatArray, ImageArray
from fedmask.inference.metadata import NetworkMetadata
from fedmask.inference.runtime import InferenceNetwork
from fedmask.models.family import ModelFamily
from fedmask.vision.boxes import get_longer_sides, get_shorter_sides
from fedmask.vision.detections import Detections
from fedmask.vision.images import resize_image
from fedmask.vision.nms import (
    apply_box_voting,
    apply_greedy_nms,
    apply_matrix_nms,
    drop_nested_boxes,
)

MIN_AUTO_SIDE = 640
"""The lower bound on the long side of a locator's input, unless the caller sets `side`."""

MAX_AUTO_SIDE = 1920
"""The upper bound on the long side of a locator's input, unless the caller sets `side`."""

# The second pass, for large faces, has this fraction of a given `side`, within these bounds.
# Without `side`, it has the upper bound.
_COARSE_SIDE_FRACTION = 0.2
_MIN_COARSE_SIDE = 128  # Below this, a face that fills the image is often missed.
_MAX_COARSE_SIDE = 256

# Above this fraction of the training size, a locator also reports parts of larger faces.
_RELIABLE_SIZE_FRACTION = 0.7
_RELIABLE_COARSE_FACE_SIDE = 45  # pixels of the coarse pass's input
# The coarse pass keeps faces from this fraction of the fine pass's size limit. The two ranges
# overlap, so that a face near the limit is not dropped by both.
_COARSE_MIN_SIZE_FRACTION = 0.7


def resize_and_pad(bgr: ImageArray, side: int, alignment: int) -> tuple[ImageArray, FloatArray]:
    """Scale the long side to `side`, and pad the bottom and right to multiples of `alignment`.

    Returns a (1, height, width, 3) batch, and the (2,) x and y scale factors.
    """
    resized, scale_xy = _resize_long_side(bgr, side)
    height, width = resized.shape[:2]
    padded = cv2.copyMakeBorder(
        resized,
        top=0,
        bottom=-height % alignment,
        left=0,
        right=-width % alignment,
        borderType=cv2.BORDER_CONSTANT,
    )
    return np.asarray(padded, np.uint8)[None], scale_xy


def locate_faces(
    network: InferenceNetwork,
    bgr: ImageArray,
    side: int | None,
    min_score: float,
) -> Detections:
    """Return the faces in `bgr` by falling score.

    A locator's result has landmarks, and a detector's has class probabilities.

    Args:
        network: A locator or a detector.
        bgr: A (height, width, 3) image.
        side: The long side of the network's input. If None, a detector uses its default side, and
            a locator the image's own. A locator adds a small second pass for large faces.
        min_score: The lowest score to keep.
    """
    metadata = network.metadata
    if metadata.family is ModelFamily.DETECTOR:
        candidates = _predict(network, bgr, side or metadata.size, min_score)
    else:
        candidates = _predict_two_scales(network, bgr, side, min_score)
    return suppress_duplicates(candidates, bgr, metadata, min_score)


def get_auto_side(image_side: int) -> int:
    """Return the long side of a locator's input for an image whose long side is `image_side`."""
    return min(max(image_side, MIN_AUTO_SIDE), MAX_AUTO_SIDE)


def suppress_duplicates(
    candidates: Detections, bgr: ImageArray, metadata: NetworkMetadata, min_score: float
) -> Detections:
    """Clip a network's `candidates` to `bgr`, and keep one box for each face."""
    candidates = _clip_to_image(candidates, bgr)
    kept = _apply_nms(candidates, metadata, min_score)
    if metadata.family is ModelFamily.DETECTOR:  # The detectors' papers use no box voting.
        return kept
    return drop_nested_boxes(apply_box_voting(kept, candidates))


def _resize_long_side(bgr: ImageArray, side: int) -> tuple[ImageArray, FloatArray]:
    """Scale the long side to `side`. Return the image, and the (2,) x and y scale factors."""
    height, width = bgr.shape[:2]
    long_side = max(width, height)
    if long_side == side:
        return bgr, np.ones(2, np.float32)
    resized_width = max(round(width * side / long_side), 1)
    resized_height = max(round(height * side / long_side), 1)
    scale_xy = np.array([resized_width / width, resized_height / height], np.float32)
    return resize_image(bgr, (resized_width, resized_height)), scale_xy


def _undo_scaling(candidates: Detections, scale_xy: FloatArray) -> Detections:
    xyxy = (candidates.xyxy.reshape(-1, 2, 2) / scale_xy).reshape(-1, 4)
    return replace(candidates, xyxy=xyxy, landmarks=candidates.landmarks / scale_xy)


def _predict(network: InferenceNetwork, bgr: ImageArray, side: int, min_score: float) -> Detections:
    """Run one pass with the long side at `side`. The candidates are in `bgr`'s coordinates."""
    batch, scale_xy = resize_and_pad(bgr, side, network.metadata.alignment)
    score, xyxy, attributes = network(batch, np.array(min_score, np.float32))
    if network.metadata.family is ModelFamily.DETECTOR:
        candidates = Detections.from_boxes(xyxy, score=score, probabilities=attributes)
    else:
        candidates = Detections.from_boxes(xyxy, score=score, landmarks=attributes)
    return _undo_scaling(candidates, scale_xy)


def _predict_two_scales(
    network: InferenceNetwork, bgr: ImageArray, side: int | None, min_score: float
) -> Detections:
    """Combine the small faces of a fine pass at `side` with the large faces of a coarse pass.

    A pass misses the faces that are larger than the training input size. If `side` is too small
    for such a face, there is only one pass, of at least the coarse pass's side.
    """
    training_size = network.metadata.size
    reliable_size = _RELIABLE_SIZE_FRACTION * training_size
    if side is None:
        side = min(get_auto_side(max(bgr.shape[:2])), network.metadata.max_side)
        coarse_side = _MAX_COARSE_SIDE
    else:
        coarse_side = max(round(_COARSE_SIDE_FRACTION * side), _MIN_COARSE_SIDE)
    coarse_side = min(coarse_side, _MAX_COARSE_SIDE, training_size)
    if side <= max(reliable_size, coarse_side):
        return _predict(network, bgr, max(side, coarse_side), min_score)

    fine_bgr, scale_xy = _resize_long_side(bgr, side)
    fine = _predict(network, fine_bgr, side, min_score)
    coarse = _predict(network, fine_bgr, coarse_side, min_score)
    max_fine_size: float = training_size
    if side > 2 * training_size:  # Only then is an eye or an ear as large as `reliable_size`.
        min_resolved_size = _RELIABLE_COARSE_FACE_SIDE * side / coarse_side
        max_fine_size = min(max(min_resolved_size, reliable_size), training_size)
    small_faces = _filter_by_size(fine, 0, max_fine_size)
    large_faces = _filter_by_size(coarse, _COARSE_MIN_SIZE_FRACTION * max_fine_size, np.inf)
    return _undo_scaling(Detections.concatenate([small_faces, large_faces]), scale_xy)


def _filter_by_size(candidates: Detections, min_size: float, max_size: float) -> Detections:
    sizes = get_longer_sides(candidates.xyxy)
    return candidates[(min_size <= sizes) & (sizes <= max_size)]


def _clip_to_image(candidates: Detections, bgr: ImageArray) -> Detections:
    """Clip the boxes to the image, and drop those that become empty."""
    height, width = bgr.shape[:2]
    xyxy = candidates.xyxy.clip(0, np.array([width, height, width, height], np.float32))
    return replace(candidates, xyxy=xyxy)[get_shorter_sides(xyxy) > 0]


def _apply_nms(candidates: Detections, metadata: NetworkMetadata, min_score: float) -> Detections:
    if metadata.suppression == "greedy":
        return apply_greedy_nms(candidates, metadata.suppression_iou)
    return apply_matrix_nms(candidates, min_score)
