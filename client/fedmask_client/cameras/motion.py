"""Finding the parts of a frame that have changed, so that the locator can skip the others."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from fedmask.common.arrays import BoolArray, FloatArray, ImageArray
from fedmask.vision.images import resize_image
from fedmask_client.cameras.regions import get_frame_size, slice_regions

_CELL_SIDE = 16  # in pixels of the locator's input
_SAMPLES_PER_SIDE = 4  # of a cell. Averaging into samples suppresses sensor noise.
_MIN_CHANGED_SAMPLES = 2
_JOIN_RADIUS = 1  # in cells. Changed cells that touch after this dilation form one region.

# A sample has changed if a channel differs by a fraction of the frame's standard deviation, so
# that a dark scene is not taken for a still one. The bounds are in 8-bit levels.
_THRESHOLD_FRACTION = 0.25
_MIN_THRESHOLD = 4
_MAX_THRESHOLD = 12


@dataclass(frozen=True)
class MotionMap:
    """When each cell of a grid over the frame last changed.

    Attributes:
        change_times: (rows, columns) seconds.
        frame_wh: The size of the frame, in whose pixels the methods' boxes are.
    """

    change_times: FloatArray
    frame_wh: tuple[int, int]

    def find_changed_regions(self, since: float) -> FloatArray:
        """Return the (n, 4) bounding boxes of the connected cells that changed after `since`."""
        is_changed = self.change_times > since
        if not is_changed.any():
            return np.empty((0, 4), np.float32)
        padded = np.pad(is_changed.view(np.uint8), _JOIN_RADIUS)
        dilated = cv2.dilate(padded, np.ones((2 * _JOIN_RADIUS + 1,) * 2, np.uint8))
        xywh = cv2.connectedComponentsWithStats(dilated)[2][1:, :4]
        cell_xyxy = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:] - 2 * _JOIN_RADIUS])
        return np.asarray(cell_xyxy * self._get_cell_size(), np.float32)

    def have_changed(self, xyxy: FloatArray, since: float) -> BoolArray:
        """Return for each of the (n, 4) boxes whether a part of it changed after `since`."""
        regions = slice_regions(self.change_times > since, xyxy / self._get_cell_size())
        return np.array([region.any() for region in regions], bool)

    def _get_cell_size(self) -> FloatArray:
        return np.tile(np.divide(self.frame_wh, self.change_times.shape[::-1]), 2)


class MotionDetector:
    """Compares each cell with its content at its last change, so slow movement accumulates.

    Args:
        frame_wh: The size of all frames.
        scale: The size of the locator's full-resolution input, relative to a frame.
    """

    def __init__(self, frame_wh: tuple[int, int], scale: float) -> None:
        columns, rows = (math.ceil(length * scale / _CELL_SIDE) for length in frame_wh)
        self._grid_wh = (columns, rows)
        self._reference: ImageArray | None = None
        self._map = MotionMap(np.zeros((rows, columns)), frame_wh)

    def update(self, bgr: ImageArray, now: float) -> MotionMap:
        """Return the map after the frame `bgr`. In the first frame, every cell has changed."""
        columns, rows = self._grid_wh
        samples = resize_image(bgr, (columns * _SAMPLES_PER_SIDE, rows * _SAMPLES_PER_SIDE))
        if self._reference is None:
            self._reference = samples
            is_changed = np.ones((rows, columns), bool)
        else:
            is_changed = self._compare_cells(samples, self._reference)
        if is_changed.any():
            mask = cv2.resize(
                is_changed.astype(np.uint8),
                get_frame_size(samples),
                interpolation=cv2.INTER_NEAREST,
            )
            cv2.copyTo(samples, mask, self._reference)
            change_times = np.where(is_changed, now, self._map.change_times)
            self._map = MotionMap(change_times, self._map.frame_wh)
        return self._map

    def _compare_cells(self, samples: ImageArray, reference: ImageArray) -> BoolArray:
        deviation = float(cv2.meanStdDev(samples)[1].max())
        threshold = min(max(_THRESHOLD_FRACTION * deviation, _MIN_THRESHOLD), _MAX_THRESHOLD)
        is_still = cv2.inRange(cv2.absdiff(samples, reference), (0, 0, 0), (threshold,) * 3)
        changed_fractions = (
            cv2.resize(cv2.bitwise_not(is_still), self._grid_wh, interpolation=cv2.INTER_AREA) / 255
        )
        return np.asarray(changed_fractions * _SAMPLES_PER_SIDE**2 > _MIN_CHANGED_SAMPLES - 0.5)
