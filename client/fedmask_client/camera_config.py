"""A camera's settings. `conf/camera.yaml` explains them.

Zones and the line are fractions of the frame as the camera delivers it, before `rotate`, so that no
rotation uncovers an excluded region.
"""

import math
import re
from collections.abc import Sequence
from enum import StrEnum
from itertools import pairwise
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt

from fedmask.common.device_name import validate_device_name
from fedmask.common.errors import ConfigError
from fedmask.common.schedule import ScheduleText, TimezoneName, WeeklySchedule
from fedmask.common.schema import UnitInterval, schema, to_dict
from fedmask.config.overrides import parse_overrides

MAX_ZONES = 100
MAX_POLYGON_VERTICES = 100

_RECTANGLE_LENGTH = 4
_MIN_POLYGON_VERTICES = 3
_MIN_TRIANGLE_AREA = 1e-9
_MIN_CROSSING_SINE = 0.1
_ZONE_SYNTAX = (
    "write a zone as [left,top,right,bottom] or as [[x,y],[x,y],[x,y],...], "
    "in fractions of the frame from 0 to 1"
)
_LINE_SYNTAX = "write a line as two different points, [[x,y],[x,y]], in fractions from 0 to 1"

type Point = tuple[float, float]
type Rectangle = tuple[float, float, float, float]
type Polygon = tuple[Point, ...]


class Direction(StrEnum):
    """The direction, in the frame, in which people must cross the line to be counted."""

    BOTH = "both"
    LEFT = "left"
    RIGHT = "right"
    UP = "up"
    DOWN = "down"


_VECTORS_BY_DIRECTION = {
    Direction.LEFT: (-1, 0),
    Direction.RIGHT: (1, 0),
    Direction.UP: (0, -1),
    Direction.DOWN: (0, 1),
}


def _are_fractions(values: Any, length: int) -> bool:
    return (
        isinstance(values, list | tuple)
        and len(values) == length
        and all(isinstance(value, int | float) and 0 <= value <= 1 for value in values)
    )


def _are_points(values: Any) -> bool:
    return isinstance(values, list | tuple) and all(_are_fractions(point, 2) for point in values)


def _has_area(vertices: Sequence[Point]) -> bool:
    origin_x, origin_y = vertices[0]
    offsets = [(x - origin_x, y - origin_y) for x, y in vertices]
    return any(
        abs(x1 * y2 - x2 * y1) / 2 > _MIN_TRIANGLE_AREA for (x1, y1), (x2, y2) in pairwise(offsets)
    )


def _validate_zone(zone: Any) -> Any:
    """Check `zone` before pydantic does, which would report one error for each of its forms."""
    if _are_fractions(zone, _RECTANGLE_LENGTH):
        left, top, right, bottom = zone
        if left < right and top < bottom:
            return zone
    elif _are_points(zone) and len(zone) >= _MIN_POLYGON_VERTICES:
        if len(zone) > MAX_POLYGON_VERTICES:
            raise ValueError(f"a polygon has at most {MAX_POLYGON_VERTICES} vertices")
        if not _has_area(zone):
            raise ValueError("the polygon's vertices are collinear, so it encloses nothing")
        return zone
    raise ValueError(_ZONE_SYNTAX)


def _validate_line(line: Any) -> Any:
    """Accept `[[x,y],[x,y]]`, or the same four numbers in one list."""
    if _are_fractions(line, _RECTANGLE_LENGTH):
        line = [line[:2], line[2:]]
    if not _are_points(line) or len(line) != 2 or tuple(line[0]) == tuple(line[1]):
        raise ValueError(_LINE_SYNTAX)
    return line


def _validate_capture_size(size: Any) -> Any:
    if not re.fullmatch(r"[1-9][0-9]{1,3}x[1-9][0-9]{1,3}", str(size)):
        raise ValueError("write a size as WIDTHxHEIGHT, such as 1280x720")
    return size


def _normalize_fingerprint(text: str) -> str:
    """Accept hexadecimal digits in either case, with or without colons, as OpenSSL prints them."""
    digits = re.sub(r"[\s:]", "", text.rpartition("=")[2]).lower()
    if not re.fullmatch(r"[0-9a-f]{64}", digits):
        raise ValueError(
            "expected a SHA-256 fingerprint of 64 hexadecimal digits, "
            "which `fedmask client doctor` prints"
        )
    return digits


Zone = Annotated[Rectangle | Polygon, BeforeValidator(_validate_zone)]
"""A rectangle's left, top, right and bottom, or a polygon's vertices, in fractions of the frame."""

Zones = Annotated[list[Zone], Field(max_length=MAX_ZONES)]


@schema
class CameraConfig:
    """One camera's settings, which the site's database stores as JSON."""

    collect: bool
    rotate: Literal["auto", 0, 90, 180, 270]
    include: Zones
    exclude: Zones
    line: Annotated[tuple[Point, Point], BeforeValidator(_validate_line)] | None
    direction: Direction
    schedule: ScheduleText | None
    timezone: TimezoneName | None
    fps: Annotated[float, Field(ge=2, le=60)]
    side: Annotated[int, Field(ge=32, le=4096)] | None
    min_score: Annotated[float, Field(gt=0, lt=1)] | None
    min_face: PositiveInt
    min_confidence: UnitInterval
    capture_size: Annotated[str, BeforeValidator(_validate_capture_size)] | None
    capture_fps: Annotated[float, Field(ge=1, le=240)] | None
    certificate: Annotated[str, AfterValidator(_normalize_fingerprint)] | None
    device: str = "cpu"  # Stored settings may lack it.

    def __post_init__(self) -> None:
        validate_device_name(self.device)
        self.get_crossing_normal()

    def get_crossing_normal(self) -> Point | None:
        """Return the unit normal of `line` along which people count, or None if both ways count.

        A displacement, in fractions of the frame, has the right direction if its dot product with
        the normal is positive.
        """
        if self.line is None or self.direction is Direction.BOTH:
            return None
        (x1, y1), (x2, y2) = self.line
        length = math.hypot(x2 - x1, y2 - y1)
        normal_x = (y2 - y1) / length
        normal_y = (x1 - x2) / length
        direction_x, direction_y = _VECTORS_BY_DIRECTION[self.direction]
        sine = normal_x * direction_x + normal_y * direction_y
        if abs(sine) < _MIN_CROSSING_SINE:
            raise ConfigError(
                f"direction={self.direction} is parallel to the line",
                f"use {'up or down' if direction_x else 'left or right'}, or both",
            )
        return (normal_x, normal_y) if sine > 0 else (-normal_x, -normal_y)

    def parse_schedule(self) -> WeeklySchedule | None:
        """Return the windows in which the camera counts, or None if it always does."""
        return WeeklySchedule.parse(self.schedule, self.timezone) if self.schedule else None


def get_zone_vertices(zone: Rectangle | Polygon) -> Polygon:
    """Return the (x, y) vertices of a polygon or a rectangle."""
    if isinstance(zone[0], int | float):
        left, top, right, bottom = zone
        return (left, top), (right, top), (right, bottom), (left, bottom)
    return zone


def load_camera_config(overrides: Sequence[str] = ()) -> CameraConfig:
    """Return the defaults with the `key=value` `overrides`."""
    # Camera processes import this module, and must not load Hydra.
    from fedmask.config.loader import load_config  # noqa: PLC0415

    return load_config(CameraConfig, "camera", overrides)


def parse_camera_overrides(overrides: Sequence[str]) -> dict[str, Any]:
    """Return the JSON values of only those settings that the `key=value` `overrides` name."""
    values = to_dict(load_camera_config(overrides))
    return {key: values[key] for key in parse_overrides(overrides)}
