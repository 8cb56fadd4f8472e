"""Parsing coordinates, and computing the axis-aligned box around a shape."""

import math
from collections.abc import Iterable, Sequence


def parse_number(text: str) -> float:
    """Parse a number with a decimal point or a decimal comma, or raise `ValueError`."""
    return float(text.replace(",", "."))


def compute_enclosing_box(points: Iterable[Sequence[float]]) -> list[float]:
    """Return the xyxy box of x, y `points`. Raises `ValueError` unless all are finite."""
    x_values, y_values = ([float(value) for value in axis] for axis in zip(*points, strict=True))
    if not all(map(math.isfinite, x_values + y_values)):
        raise ValueError("a coordinate is not a finite number")
    return [min(x_values), min(y_values), max(x_values), max(y_values)]


def compute_rotated_box(
    xyxy: Sequence[float], degrees: float, pivot_xy: Sequence[float]
) -> list[float]:
    """Return the box around `xyxy` after a clockwise rotation about `pivot_xy`."""
    if not degrees:
        return list(xyxy)
    pivot = complex(*pivot_xy)
    rotation = complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees)))
    corners = [pivot + (complex(x, y) - pivot) * rotation for x in xyxy[::2] for y in xyxy[1::2]]
    return compute_enclosing_box((corner.real, corner.imag) for corner in corners)


def compute_ellipse_box(
    center_xy: Sequence[float], radius_xy: Sequence[float], degrees: float = 0
) -> list[float]:
    """Return the box around an ellipse that is rotated about its center."""
    x, y = center_xy
    radius_x, radius_y = radius_xy
    cosine = math.cos(math.radians(degrees))
    sine = math.sin(math.radians(degrees))
    half_width = math.hypot(radius_x * cosine, radius_y * sine)
    half_height = math.hypot(radius_x * sine, radius_y * cosine)
    return [x - half_width, y - half_height, x + half_width, y + half_height]
