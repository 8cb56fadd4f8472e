"""Camera health, and the file through which `run` reports it to other commands."""

import json
from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated

from pydantic import Field

from fedmask.common.filesystem import read_text, write_atomic
from fedmask.common.schema import parse_as, schema, to_dict
from fedmask_client.storage.directory import HEALTH_FILE, SiteDirectory


class CameraState(StrEnum):
    """What a camera is doing."""

    CONNECTING = "connecting"
    WATCHING = "watching"  # Its frames are being analyzed.
    DOWN = "down"
    PAUSED = "paused"  # It is outside its schedule.
    FINISHED = "finished"  # It is a recording that has been played.
    STOPPED = "stopped"  # `run` is not running.


@schema
class CameraHealth:
    """A camera's state. The fields from `resolution` on are set only in the state `WATCHING`.

    Attributes:
        state: What the camera is doing.
        error_message: Why it is `DOWN`; or, if it is `WATCHING`, why its tracks cannot be stored.
        resolution: The size of its frames, as `WIDTHxHEIGHT`.
        input_side: The long side, in pixels, at which its frames are analyzed.
        rotation: The clockwise angle by which its frames are turned, also in previews.
        scan_interval_factor: Above 1 while an overloaded machine scans less often for new faces.
        fps: The frames analyzed per second, over the last few seconds.
        max_latency: The longest time from a frame's decoding to its result in that period.
        model_name: The name of the live model that it uses.
    """

    state: CameraState
    error_message: Annotated[str | None, Field(alias="problem")] = None
    resolution: Annotated[str | None, Field(alias="size")] = None
    input_side: Annotated[int | None, Field(alias="side")] = None
    rotation: int | None = None
    scan_interval_factor: float | None = None
    fps: float = 0
    max_latency: Annotated[float | None, Field(alias="delay")] = None
    model_name: Annotated[str | None, Field(alias="model")] = None


def write_health_file(directory: SiteDirectory, health_by_name: Mapping[str, CameraHealth]) -> None:
    """Replace the recorded health of all cameras."""
    document = {name: to_dict(health) for name, health in health_by_name.items()}
    write_atomic(directory.path / HEALTH_FILE, json.dumps(document), private=True)


def read_health_file(directory: SiteDirectory) -> dict[str, CameraHealth]:
    """Return the recorded health by camera name. It is current only while `run` is running."""
    path = directory.path / HEALTH_FILE
    if not path.exists():
        return {}
    document = json.loads(read_text(path))
    return {name: parse_as(CameraHealth, entry, path) for name, entry in document.items()}
