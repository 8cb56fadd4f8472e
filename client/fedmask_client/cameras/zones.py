"""Zones. Excluded pixels are never analyzed, stored or shown, and only included faces count."""

from collections.abc import Sequence
from typing import cast

import cv2
import numpy as np

from fedmask.common.arrays import BoolArray, FloatArray, ImageArray
from fedmask.vision.boxes import expand_boxes
from fedmask.vision.rotation import rotate_image
from fedmask_client.camera_config import CameraConfig, Zone, get_zone_vertices
from fedmask_client.cameras.regions import get_frame_size, slice_regions

_FACE_MARGIN_FRACTION = 0.1
_SUBPIXEL_BITS = 8
_MASK_VALUE = 255


class ZoneMasks:
    """A camera's zones, rasterized for frames of the delivered size `frame_wh`.

    All methods take the frame, or its coordinates, after the clockwise `rotation`.
    """

    def __init__(self, config: CameraConfig, frame_wh: tuple[int, int], rotation: int) -> None:
        self._included = _rasterize_zones(config.include, frame_wh, rotation)
        self._excluded = _rasterize_zones(config.exclude, frame_wh, rotation)
        self._visible_bits = None
        if self._excluded is not None:
            self._visible_bits = cv2.cvtColor(~self._excluded, cv2.COLOR_GRAY2BGR)

    def black_out_excluded(self, bgr: ImageArray) -> ImageArray:
        """Return `bgr` with black in every pixel that an `exclude` zone touches.

        `bgr` is a frame, or a resized copy of one.
        """
        visible_bits = self._visible_bits
        if visible_bits is None:
            return bgr
        if visible_bits.shape != bgr.shape:
            size_wh = get_frame_size(bgr)
            visible_bits = cv2.resize(visible_bits, size_wh, interpolation=cv2.INTER_NEAREST)
        return cast("ImageArray", cv2.bitwise_and(bgr, visible_bits))

    def are_counted(self, xyxy: FloatArray) -> BoolArray:
        """Return for each of the (n, 4) faces whether its center is included and no part excluded.

        The black pixels of an `exclude` zone could be classified as a mask.
        """
        is_counted = np.ones(len(xyxy), bool)
        if self._excluded is not None:
            regions = slice_regions(self._excluded, expand_boxes(xyxy, _FACE_MARGIN_FRACTION))
            is_counted &= np.array([not region.any() for region in regions], bool)
        if self._included is not None:
            last_xy = np.array(get_frame_size(self._included)) - 1
            x, y = ((xyxy[:, :2] + xyxy[:, 2:]) / 2).clip(0, last_xy).astype(int).T
            is_counted &= self._included[y, x] > 0
        return is_counted

    def overlap_included(self, xyxy: FloatArray) -> BoolArray:
        """Return for each of the (n, 4) regions whether a face in it could be included."""
        if self._included is None:
            return np.ones(len(xyxy), bool)
        return np.array([region.any() for region in slice_regions(self._included, xyxy)], bool)


def _rasterize_zones(
    zones: Sequence[Zone], frame_wh: tuple[int, int], rotation: int
) -> ImageArray | None:
    """Return the rotated mask of the pixels that `zones` touch, or None without zones."""
    if not zones:
        return None
    mask = np.zeros(frame_wh[::-1], np.uint8)
    for zone in zones:
        vertices = np.array(get_zone_vertices(zone)) * frame_wh
        if isinstance(zone[0], int | float):
            (region,) = slice_regions(mask, vertices[::2].reshape(1, 4))
            region[:] = _MASK_VALUE
            continue
        # OpenCV puts a pixel's center at its integer coordinates. The outline rounds outward.
        points = [((vertices - 0.5) * 2**_SUBPIXEL_BITS).round().astype(np.int32)]
        cv2.fillPoly(mask, points, _MASK_VALUE, shift=_SUBPIXEL_BITS)
        cv2.polylines(mask, points, True, _MASK_VALUE, 3, shift=_SUBPIXEL_BITS)
    return rotate_image(mask, rotation)
