"""Addressing the pixels of a frame by boxes."""

import numpy as np
from numpy.typing import NDArray

from fedmask.common.arrays import BoolArray, FloatArray, ImageArray
from fedmask.vision.boxes import SAME_FACE_IOU, compute_iou_matrix


def get_frame_size(bgr: ImageArray) -> tuple[int, int]:
    """Return the width and height of `bgr`."""
    height, width = bgr.shape[:2]
    return width, height


def slice_regions[T: np.generic](image: NDArray[T], xyxy: FloatArray) -> list[NDArray[T]]:
    """Return a writable view of `image` for each of the (n, 4) boxes, rounded outward.

    The view is empty for a box outside the frame.
    """
    outer_xyxy = np.hstack([np.floor(xyxy[:, :2]), np.ceil(xyxy[:, 2:])]).clip(0).astype(int)
    return [image[top:bottom, left:right] for left, top, right, bottom in outer_xyxy.tolist()]


def overlap_any(
    xyxy: FloatArray, other_xyxy: FloatArray, min_iou: float = SAME_FACE_IOU
) -> BoolArray:
    """Return for each of the (n, 4) boxes whether it overlaps one of the (m, 4) `other_xyxy`."""
    if not (len(xyxy) and len(other_xyxy)):
        return np.zeros(len(xyxy), bool)
    return np.asarray((compute_iou_matrix(xyxy, other_xyxy) >= min_iou).any(1))


def pad_boxes(xyxy: FloatArray, margins: FloatArray | float) -> FloatArray:
    """Add `margins`, in pixels, on every side: one for all (n, 4) boxes, or one for each."""
    return np.asarray(xyxy + np.reshape(margins, (-1, 1)) * np.array([-1, -1, 1, 1]))
