"""The routes of the Cameras tab. No response contains a camera's credentials."""

import time
import zoneinfo
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import APIRouter, Body, Response

from fedmask.common.errors import ConfigError
from fedmask.common.schema import SchemaError, to_dict
from fedmask.web.pages import PRIVACY_HEADERS
from fedmask_client.camera_config import CameraConfig
from fedmask_client.cameras.addresses import parse_camera_address
from fedmask_client.cameras.editing import add_camera, edit_camera
from fedmask_client.cameras.manager import CameraManager
from fedmask_client.dashboard.schedule_windows import ScheduleWindow, list_schedule_windows
from fedmask_client.storage.directory import SiteDirectory

_MAX_TEXT_LENGTH = 4096

TextField = Annotated[str, Body(embed=True, max_length=_MAX_TEXT_LENGTH)]
SettingsField = Annotated[dict[str, Any], Body(embed=True)]


@dataclass(frozen=True)
class CameraSettingsResponse:
    """A `CameraConfig` as JSON, and its schedule as the rows of the editor."""

    settings: dict[str, Any]
    windows: list[ScheduleWindow]


@dataclass(frozen=True)
class TimezonesResponse:
    """The abbreviation of this machine's time zone, and the IANA names that it knows."""

    local: str
    names: list[str]


@dataclass(frozen=True)
class CameraNameResponse:
    """The camera that was added, edited or removed."""

    name: str


def create_camera_router(directory: SiteDirectory, camera_manager: CameraManager) -> APIRouter:
    """Create the routes that show, add, edit and remove cameras."""
    router = APIRouter()

    @router.get("/api/view")
    def get_preview(camera: str, *, blurred: bool = True) -> Response:
        jpeg = camera_manager.request_preview(camera, blurred=blurred)
        status_code = HTTPStatus.OK if jpeg else HTTPStatus.NO_CONTENT
        return Response(jpeg, status_code, PRIVACY_HEADERS, media_type="image/jpeg")

    @router.get("/api/cameras")
    def list_camera_settings() -> dict[str, CameraSettingsResponse]:
        configs = directory.cameras.get_configs()
        return {name: _describe_config(config) for name, config in configs.items()}

    @router.get("/api/timezones")
    def list_timezones() -> TimezonesResponse:
        return TimezonesResponse(time.strftime("%Z"), _list_timezone_names())

    @router.post("/api/cameras/add")
    def create_camera(
        address: TextField, settings: SettingsField, name: TextField = ""
    ) -> CameraNameResponse:
        with _report_input_errors():
            parsed = parse_camera_address(address.strip(), allow_files=False)
            camera = add_camera(directory, parsed, name=name.strip() or None, settings=settings)
        return CameraNameResponse(camera.name)

    @router.post("/api/cameras/edit")
    def update_camera(
        name: TextField, settings: SettingsField, address: TextField = ""
    ) -> CameraNameResponse:
        address = address.strip()
        with _report_input_errors():
            parsed = parse_camera_address(address, allow_files=False) if address else None
            edit_camera(directory, name, address=parsed, settings=settings)
        return CameraNameResponse(name)

    @router.post("/api/cameras/remove")
    def remove_camera(name: TextField) -> CameraNameResponse:
        directory.cameras.remove_camera(name)
        return CameraNameResponse(name)

    return router


def _describe_config(config: CameraConfig) -> CameraSettingsResponse:
    schedule = config.parse_schedule()
    windows = list_schedule_windows(schedule) if schedule else []
    return CameraSettingsResponse(to_dict(config), windows)


@cache
def _list_timezone_names() -> list[str]:
    return sorted(zoneinfo.available_timezones() - {"Factory", "localtime"})


@contextmanager
def _report_input_errors() -> Iterator[None]:
    """Raise invalid input as a `ConfigError`, without the prefixes that suit only the command."""
    try:
        yield
    except (ConfigError, SchemaError) as error:
        cause = error.cause.removeprefix("settings: ").removeprefix("--")
        raise ConfigError(cause.replace("Value error, ", ""), error.remedy) from None
