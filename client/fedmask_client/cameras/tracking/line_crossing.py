"""Whether the center of a face has crossed a camera's counting line."""

from typing import NamedTuple, Self

import numpy as np

from fedmask.common.arrays import FloatArray
from fedmask_client.camera_config import CameraConfig

_DEAD_BAND_SIDES = 0.2  # A box that jitters on the line has not crossed it.


class CountingLine(NamedTuple):
    """A segment in pixels.

    Attributes:
        xy: The (2, 2) start and end.
        target_sign: The sign of `compute_offset` after a crossing that counts; 0 for either.
    """

    xy: FloatArray
    target_sign: int

    @classmethod
    def from_config(cls, config: CameraConfig, xy: FloatArray) -> Self:
        """Combine the direction in `config` with its line's points `xy`, scaled and rotated."""
        normal = config.get_crossing_normal()
        if config.line is None or normal is None:
            return cls(xy, 0)
        start, end = np.array(config.line)
        return cls(xy, int(np.sign(_compute_cross_product(end - start, np.array(normal)))))

    def compute_offset(self, point_xy: FloatArray) -> float:
        """Return the signed distance of the (2,) point from the infinite line."""
        start, end = self.xy
        length = float(np.linalg.norm(end - start))
        return _compute_cross_product(end - start, point_xy - start) / length

    def is_crossed(self, from_xy: FloatArray, to_xy: FloatArray) -> bool:
        """Return whether the segment between two points crosses in a direction that counts."""
        to_offset = self.compute_offset(to_xy)
        if self.compute_offset(from_xy) * to_offset >= 0 or to_offset * self.target_sign < 0:
            return False
        start_side, end_side = (
            _compute_cross_product(to_xy - from_xy, p - from_xy) for p in self.xy
        )
        return start_side * end_side <= 0


class LineCrossing:
    """Follows one track's positions outside the line's dead band.

    Attributes:
        has_crossed: Whether any step has crossed the line in a direction that counts.
    """

    def __init__(self) -> None:
        self.has_crossed = False
        self._first_xy: FloatArray | None = None
        self._last_xy: FloatArray | None = None

    def observe(self, line: CountingLine, center_xy: FloatArray, side: float) -> None:
        """Record the (2,) center of a face that is `side` pixels wide."""
        if abs(line.compute_offset(center_xy)) < _DEAD_BAND_SIDES * side:
            return
        if self._last_xy is None:
            self._first_xy = center_xy
        elif line.is_crossed(self._last_xy, center_xy):
            self.has_crossed = True
        self._last_xy = center_xy

    def prepend(self, earlier: Self, line: CountingLine) -> None:
        """Take over the same person's `earlier` track, which includes a crossing while hidden."""
        self.has_crossed |= earlier.has_crossed
        if earlier._last_xy is None:
            return
        if self._first_xy is None:
            self._last_xy = earlier._last_xy
        else:
            self.has_crossed |= line.is_crossed(earlier._last_xy, self._first_xy)
        self._first_xy = earlier._first_xy

    def rescale(self, scale_xy: FloatArray) -> None:
        """Multiply the positions by the (2,) factors for x and y."""
        if self._first_xy is not None and self._last_xy is not None:
            self._first_xy = self._first_xy * scale_xy
            self._last_xy = self._last_xy * scale_xy


def _compute_cross_product(first: FloatArray, second: FloatArray) -> float:
    return float(first[0] * second[1] - first[1] * second[0])
