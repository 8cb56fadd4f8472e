"""Measuring subpixel shifts of a patch, and whether the whole frame has shifted with it."""

from functools import cached_property, lru_cache

import cv2
import numpy as np

from fedmask.common.arrays import FloatArray, ImageArray, IntArray

_PATCH_SIDE = 28
SEARCH_RADIUS = 3  # in patch pixels
_MIN_MATCH_CORRELATION = 0.8
_MIN_CONTRAST = 4.0  # in gray levels
# A shift is significant if the residual without it exceeds the best one by this factor and offset.
# Sensor noise raises both residuals, so the test adapts to it.
_SHIFT_RESIDUAL_RATIO = 1.5
_SHIFT_RESIDUAL_OFFSET = 0.005

_TILE_SIDE = 24
_TILE_GRID = (6, 8)  # rows and columns
_TILE_MARGIN = 4
_TILE_RESIDUAL_RATIO = 2.0
_MIN_SHIFTED_TILE_COUNT = 3
_MIN_SHIFTED_TILE_FRACTION = 0.2  # A video encoder leaves tiles of low contrast unchanged.
_MIN_TILE_SPAN = 0.45  # of the grid's width. One moving person cannot pass for the background.


class FrameSampler:
    """Samples the green channel of one frame."""

    def __init__(self, bgr: ImageArray) -> None:
        self.long_side: int = max(bgr.shape[:2])
        self._bgr = bgr

    @cached_property
    def background_tiles(self) -> ImageArray:
        """A mosaic of small tiles from a grid across the frame, for measuring camera vibration."""
        rows, columns = _list_tile_coordinates(self._bgr.shape[:2])
        return np.asarray(self._bgr[rows, columns, 1])

    def sample_patch(self, center_xy: FloatArray, side: float) -> FloatArray:
        """Return the smoothed square of `side` pixels, with a margin of `SEARCH_RADIUS`."""
        patch_side = min(_PATCH_SIDE, 2 * max(round(side / 2), 4))
        output_side = patch_side + 2 * SEARCH_RADIUS
        source_side = max(round(side * output_side / patch_side), 1)
        height, width = self._bgr.shape[:2]
        center = center_xy.clip(0, (width - 1, height - 1)).tolist()
        region = cv2.getRectSubPix(self._bgr, (source_side, source_side), center)[..., 1]
        patch = cv2.resize(
            region.astype(np.float32), (output_side, output_side), interpolation=cv2.INTER_AREA
        )
        return np.asarray(cv2.GaussianBlur(patch, (3, 3), 0), np.float32)


def measure_shift(reference: FloatArray, patch: FloatArray) -> FloatArray | None:
    """Locate the interior of `reference` in `patch`.

    Return the (2,) shift, which is zero unless it is significant, or None if nothing matches.
    """
    template = reference[SEARCH_RADIUS:-SEARCH_RADIUS, SEARCH_RADIUS:-SEARCH_RADIUS]
    if np.ptp(template) < _MIN_CONTRAST:
        return None
    residuals = 1 - np.asarray(cv2.matchTemplate(patch, template, cv2.TM_CCOEFF_NORMED), np.float32)
    best_residual, _, (column, row), _ = cv2.minMaxLoc(residuals)
    if best_residual > 1 - _MIN_MATCH_CORRELATION:
        return None
    max_residual = _SHIFT_RESIDUAL_RATIO * best_residual + _SHIFT_RESIDUAL_OFFSET
    if residuals[SEARCH_RADIUS, SEARCH_RADIUS] <= max_residual:
        return np.zeros(2)
    peak_xy = [_refine_minimum(residuals[row], column), _refine_minimum(residuals[:, column], row)]
    return np.array(peak_xy) - SEARCH_RADIUS


def _refine_minimum(values: FloatArray, index: int) -> float:
    """Return the vertex of the parabola through the minimum at `index` and its neighbors."""
    if index in (0, len(values) - 1):
        return index
    before, minimum, after = values[index - 1 : index + 2].tolist()
    return float(index + (before - after) / (2 * max(before + after - 2 * minimum, 1e-9)))


def is_camera_shift(old_tiles: ImageArray, new_tiles: ImageArray, shift_xy: FloatArray) -> bool:
    """Return whether tiles across the frame match better with the (2,) shift than without."""
    old, new = (
        np.asarray(cv2.blur(tiles.astype(np.float32), (3, 3)), np.float32)
        for tiles in (old_tiles, new_tiles)
    )
    transform = np.column_stack([np.eye(2), shift_xy])
    shifted = np.asarray(cv2.warpAffine(old, transform, old.shape[::-1]), np.float32)
    shifted_residuals = _compute_tile_variances(new - shifted)
    fixed_residuals = _compute_tile_variances(new - old)
    is_shifted = fixed_residuals > _TILE_RESIDUAL_RATIO * shifted_residuals + 1
    is_fixed = shifted_residuals > _TILE_RESIDUAL_RATIO * fixed_residuals + 1
    min_count = _MIN_SHIFTED_TILE_FRACTION * (is_shifted.sum() + is_fixed.sum())
    if is_shifted.sum() < max(min_count, _MIN_SHIFTED_TILE_COUNT):
        return False
    return bool(np.ptp(np.nonzero(is_shifted)[1]) >= _MIN_TILE_SPAN * _TILE_GRID[1])


@lru_cache(maxsize=4)
def _list_tile_coordinates(shape_hw: tuple[int, int]) -> tuple[IntArray, IntArray]:
    rows, columns = (
        (np.linspace(0, length - _TILE_SIDE, count, dtype=int)[:, None] + np.arange(_TILE_SIDE))
        .ravel()
        .clip(0, length - 1)
        for length, count in zip(shape_hw, _TILE_GRID, strict=True)
    )
    return rows[:, None], columns


def _compute_tile_variances(mosaic: FloatArray) -> FloatArray:
    tiles = mosaic.reshape(_TILE_GRID[0], _TILE_SIDE, _TILE_GRID[1], _TILE_SIDE)
    interior = slice(_TILE_MARGIN, -_TILE_MARGIN)
    return np.asarray(tiles[:, interior, :, interior].var(axis=(1, 3)))
