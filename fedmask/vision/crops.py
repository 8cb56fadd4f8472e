"""Face crops. Training and inference both extract them here, so that they match."""

from typing import cast

import cv2
import numpy as np

from fedmask.common.arrays import FloatArray, ImageArray
from fedmask.vision.images import resize_image

CROP_SCALE = 1.3
"""A crop's side divided by its box's longer side. The margin shows ears, straps and the chin."""

STORED_CROP_SIZE = 96
"""The side in pixels of crops that are kept for training, whatever the model's input size."""


def extract_crops(bgr: ImageArray, xyxy: FloatArray, size: int = STORED_CROP_SIZE) -> ImageArray:
    """Extract a square around each of n boxes, as (n, size, size, 3), black outside the image."""
    height, width = bgr.shape[:2]
    crops = np.zeros((len(xyxy), size, size, 3), np.uint8)
    for crop, (x1, y1, x2, y2) in zip(crops, xyxy.tolist(), strict=True):
        side = max(round(CROP_SCALE * max(x2 - x1, y2 - y1)), 1)
        source_columns, crop_columns = _map_axis((x1 + x2) / 2, side, width, size)
        source_rows, crop_rows = _map_axis((y1 + y2) / 2, side, height, size)
        visible_width = crop_columns.stop - crop_columns.start
        visible_height = crop_rows.stop - crop_rows.start
        if visible_width > 0 and visible_height > 0:
            visible = bgr[source_rows, source_columns]
            crop[crop_rows, crop_columns] = resize_image(visible, (visible_width, visible_height))
    return crops


def _map_axis(center: float, side: int, image_length: int, crop_size: int) -> tuple[slice, slice]:
    """Return the visible part of a square along one axis, in image and in crop coordinates."""
    origin = round(center - side / 2)
    start = max(origin, 0)
    stop = min(origin + side, image_length)
    crop_start = round((start - origin) * crop_size / side)
    crop_stop = round((stop - origin) * crop_size / side)
    return slice(start, stop), slice(crop_start, crop_stop)


def get_full_crop_box(size_wh: tuple[int, int]) -> FloatArray:
    """Return the (1, 4) box for which `extract_crops` covers a whole pre-cropped image."""
    image_size = np.array(size_wh, np.float32)
    box_size = image_size / CROP_SCALE
    top_left = (image_size - box_size) / 2
    bottom_right = (image_size + box_size) / 2
    return np.concatenate([top_left, bottom_right])[None]


def encode_crop(crop: ImageArray) -> bytes:
    """Encode a BGR crop as PNG."""
    return cv2.imencode(".png", crop)[1].tobytes()


def decode_crop(png: bytes) -> ImageArray:
    """Decode the output of `encode_crop`."""
    return cast("ImageArray", cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR))
