"""Locating faces in parts of an image, each at its own scale, with few network calls."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fedmask.common.arrays import FloatArray, ImageArray
from fedmask.inference.localization import suppress_duplicates
from fedmask.inference.runtime import InferenceNetwork
from fedmask.vision.boxes import get_longer_sides
from fedmask.vision.detections import Detections
from fedmask.vision.images import resize_image

# Windows start on the locator's finest grid, so that a face scores as it does in the whole image.
_GRID_STRIDE = 8
_MIN_BORDER = 4  # A box that is closer to a window's edge, in input pixels, may be truncated.
_MAX_PACKED_AREA = 256 * 256  # A larger window gains nothing from sharing a call.
_MIN_MOSAIC_WIDTH = 256


class Window(NamedTuple):
    """A part of an image, in its pixels, and the factor by which the locator's input scales it."""

    left: float
    top: float
    right: float
    bottom: float
    scale: float

    @property
    def input_area(self) -> float:
        """The number of pixels after scaling, to which the locator's time is proportional."""
        return (self.right - self.left) * (self.bottom - self.top) * self.scale**2


class _Patch(NamedTuple):
    """A window's scaled pixels, and the (4,) box in the image that they cover."""

    bgr: ImageArray
    xyxy: FloatArray


def create_windows(
    xyxy: FloatArray, scales: FloatArray | float, size_wh: tuple[int, int]
) -> list[Window]:
    """Clip the (n, 4) boxes to an image, and merge those of one scale where that saves pixels."""
    boxes = xyxy.clip(0, np.tile(size_wh, 2)).tolist()
    windows_by_scale: defaultdict[float, list[Window]] = defaultdict(list)
    for box, scale in zip(boxes, np.broadcast_to(scales, len(boxes)).tolist(), strict=True):
        window = Window(*box, scale)  # type: ignore[call-arg]
        if window.input_area > 0:
            _merge_window(windows_by_scale[scale], window)
    return [window for windows in windows_by_scale.values() for window in windows]


def sum_input_areas(windows: Iterable[Window]) -> float:
    """Return the number of pixels that the locator processes for `windows`."""
    return sum(window.input_area for window in windows)


def locate_in_windows(
    network: InferenceNetwork, bgr: ImageArray, windows: Sequence[Window], min_score: float
) -> Detections:
    """Return the faces that lie wholly inside `windows`, in `bgr`'s pixels, by falling score.

    Small windows are packed into one mosaic, since each call of `network` has a fixed cost.
    """
    small_patches = []
    groups = []
    for window in windows:
        if patch := _extract_patch(bgr, window):
            if window.input_area > _MAX_PACKED_AREA:
                groups.append([patch])
            else:
                small_patches.append(patch)
    if small_patches:
        groups.append(small_patches)
    if not groups:
        return Detections.from_boxes(np.empty((0, 4), np.float32))
    size_wh = (bgr.shape[1], bgr.shape[0])
    candidates = [_predict_mosaic(network, group, size_wh, min_score) for group in groups]
    return suppress_duplicates(Detections.concatenate(candidates), bgr, network.metadata, min_score)


def _merge_window(windows: list[Window], window: Window) -> None:
    index = 0
    while index < len(windows):
        other = windows[index]
        index += 1
        if not (window.left <= other.right and other.left <= window.right):
            continue
        union = Window(
            min(window.left, other.left),
            min(window.top, other.top),
            max(window.right, other.right),
            max(window.bottom, other.bottom),
            window.scale,
        )
        if union.input_area <= window.input_area + other.input_area:
            windows.remove(other)
            window = union
            index = 0
    windows.append(window)


def _extract_patch(bgr: ImageArray, window: Window) -> _Patch | None:
    """Snap `window` to the locator's grid, and scale its pixels. Return None if it has none."""
    height, width = bgr.shape[:2]
    step = _GRID_STRIDE / window.scale
    left, top, right, bottom = (
        limit if value >= limit else min(round(round(value / step) * step), limit)
        for value, limit in zip(window, (width, height, width, height), strict=False)
    )
    input_wh = (round((right - left) * window.scale), round((bottom - top) * window.scale))
    if min(input_wh) < 1:
        return None
    pixels = resize_image(bgr[top:bottom, left:right], input_wh)
    return _Patch(pixels, np.array([left, top, right, bottom], np.float32))


def _round_up(value: float, multiple: int) -> int:
    return math.ceil(value / multiple) * multiple


def _pack_patches(patches: Sequence[_Patch], alignment: int) -> tuple[ImageArray, FloatArray]:
    """Pack `patches` by the skyline heuristic. Return the mosaic and their (n, 4) boxes in it."""
    sizes = [patch.bgr.shape[:2] for patch in patches]
    width = max(columns for _, columns in sizes)
    if len(patches) > 1:
        width = max(width, min(sum(columns for _, columns in sizes), _MIN_MOSAIC_WIDTH))
    width = _round_up(width, max(alignment, _GRID_STRIDE))
    skyline = [0] * (width // _GRID_STRIDE)
    boxes = np.zeros((len(patches), 4), int)
    for index in sorted(range(len(sizes)), key=lambda index: sizes[index][::-1], reverse=True):
        rows, columns = sizes[index]
        span = math.ceil(columns / _GRID_STRIDE)
        starts = range(len(skyline) - span + 1)
        top, start = min((max(skyline[start : start + span]), start) for start in starts)
        left = start * _GRID_STRIDE
        boxes[index] = (left, top, left + columns, top + rows)
        skyline[start : start + span] = [top + _round_up(rows, _GRID_STRIDE)] * span
    mosaic = np.zeros((_round_up(max(skyline), alignment), width, 3), np.uint8)
    for patch, (left, top, right, bottom) in zip(patches, boxes.tolist(), strict=True):
        mosaic[top:bottom, left:right] = patch.bgr
    return mosaic, boxes.astype(np.float32)


def _predict_mosaic(
    network: InferenceNetwork, patches: Sequence[_Patch], size_wh: tuple[int, int], min_score: float
) -> Detections:
    """Return the candidates of all `patches`, in the pixels of their image of size `size_wh`."""
    mosaic, mosaic_xyxy = _pack_patches(patches, network.metadata.alignment)
    score, xyxy, landmarks = network(mosaic[None], np.array(min_score, np.float32))
    centers = (xyxy[:, None, :2] + xyxy[:, None, 2:]) / 2
    is_inside = ((centers >= mosaic_xyxy[:, :2]) & (centers < mosaic_xyxy[:, 2:])).all(-1)
    source = mosaic_xyxy[is_inside.argmax(1)]
    target = np.stack([patch.xyxy for patch in patches])[is_inside.argmax(1)]

    borders = (xyxy - source) * (1, 1, -1, -1)
    is_image_edge = target == (0, 0, *size_wh)
    is_kept = is_inside.any(1) & ((borders >= _MIN_BORDER) | is_image_edge).all(1)
    is_kept &= get_longer_sides(xyxy) <= network.metadata.size

    factor = ((target[:, 2:] - target[:, :2]) / (source[:, 2:] - source[:, :2]))[:, None]
    offset = target[:, None, :2] - source[:, None, :2] * factor
    candidates = Detections.from_boxes(
        (xyxy.reshape(-1, 2, 2) * factor + offset).reshape(-1, 4), score=score
    )
    return replace(candidates, landmarks=landmarks * factor + offset)[is_kept]
