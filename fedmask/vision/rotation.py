"""Rotating and reflecting images and coordinates. Angles are clockwise, in degrees."""

from typing import Literal, cast

import cv2
import numpy as np

from fedmask.common.arrays import FloatArray, ImageArray

RotateSetting = Literal["auto", 0, 90, 180, 270]

type Matrix = tuple[tuple[float, float], tuple[float, float]]
"""The rows of a linear map of (x, y), where y points down."""

ROTATIONS = (0, 90, 180, 270)
IDENTITY_MATRIX: Matrix = ((1, 0), (0, 1))

_RIGHT_ANGLE_TOLERANCE = 0.02  # The sine of about one degree.

_CODES_BY_DEGREES = {
    90: cv2.ROTATE_90_CLOCKWISE,
    180: cv2.ROTATE_180,
    270: cv2.ROTATE_90_COUNTERCLOCKWISE,
}


def rotate_image(image: ImageArray, degrees: int) -> ImageArray:
    """Return a rotated copy of `image`, or `image` itself if `degrees` is 0."""
    return cast("ImageArray", cv2.rotate(image, _CODES_BY_DEGREES[degrees])) if degrees else image


def transform_image(image: ImageArray, matrix: Matrix) -> ImageArray:
    """Apply the rotation and reflection of `matrix`, but not its scale. It may return `image`.

    For an oblique angle, the result is large enough for the whole image, with black corners.
    """
    if matrix == IDENTITY_MATRIX or not np.linalg.det(matrix):
        return image
    left, _, right = np.linalg.svd(matrix)
    orthogonal = left @ right
    if abs(orthogonal).min() > _RIGHT_ANGLE_TOLERANCE:
        return _warp_image(image, orthogonal)
    if abs(orthogonal[0, 0]) < abs(orthogonal[0, 1]):
        image = cast("ImageArray", cv2.transpose(image))
    x_sign, y_sign = orthogonal.sum(1)
    if x_sign < 0:
        image = cast("ImageArray", cv2.flip(image, 1))
    if y_sign < 0:
        image = cast("ImageArray", cv2.flip(image, 0))
    return image


def _warp_image(image: ImageArray, orthogonal: FloatArray) -> ImageArray:
    source_wh = np.array(image.shape[1::-1])
    target_wh = np.ceil(abs(orthogonal) @ source_wh).astype(int)
    translation = (target_wh - 1 - orthogonal @ (source_wh - 1)) / 2
    affine = np.column_stack([orthogonal, translation])
    return cast("ImageArray", cv2.warpAffine(image, affine, target_wh.tolist()))


def rotate_points(xy: FloatArray, size_wh: tuple[int, int], degrees: int) -> FloatArray:
    """Map the (n, 2) points of an image of the size `size_wh` into the rotated image."""
    width, height = size_wh
    for _ in range(degrees // 90):
        xy = np.stack([height - xy[:, 1], xy[:, 0]], 1)
        width, height = height, width
    return xy


def rotate_boxes(xyxy: FloatArray, size_wh: tuple[int, int], degrees: int) -> FloatArray:
    """Map the (n, 4) boxes of an image of the size `size_wh` into the rotated image."""
    corners = rotate_points(xyxy.reshape(-1, 2), size_wh, degrees).reshape(-1, 2, 2)
    return np.sort(corners, axis=1).reshape(-1, 4)
