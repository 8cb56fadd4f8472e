"""The routes of the Data tab, which list and erase what the site stores."""

import math
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter
from pydantic import Field

from fedmask.common.errors import ConfigError
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.erasure import ErasureSummary, erase_time_range
from fedmask_client.storage.inventory import SourceInventory, list_inventory

_MAX_UNIX_TIME = 1e13  # beyond the years that a browser's date input accepts

UnixTime = Annotated[float, Field(gt=-_MAX_UNIX_TIME, lt=_MAX_UNIX_TIME)]


@dataclass(frozen=True, kw_only=True)
class ErasureRequest:
    """A camera and a range of times, where None is no limit.

    Attributes:
        erases_everything: Must be true to erase without any limit, as `forget` needs `--all`.
    """

    camera: str | None
    since: UnixTime | None
    until: UnixTime | None
    erases_everything: bool = False


@dataclass(frozen=True, kw_only=True)
class ErasurePreview:
    """What an erasure would delete now. `imported_count` counts the crops from `add-data`."""

    crop_count: int
    labeled_count: int
    imported_count: int
    people_count: int
    erases_tuned_model: bool


def create_data_router(directory: SiteDirectory) -> APIRouter:
    """Create the routes that list the stored data, preview an erasure, and erase."""
    router = APIRouter()

    @router.get("/api/data")
    def list_stored_data() -> list[SourceInventory]:
        return list_inventory(directory)

    @router.get("/api/erase/preview")
    def preview_erasure(
        camera: str | None = None, since: UnixTime | None = None, until: UnixTime | None = None
    ) -> ErasurePreview:
        inventory = list_inventory(directory, *_parse_time_range(since, until))
        sources = [source for source in inventory if camera in (None, source.camera)]
        crop_count = sum(source.crop_count for source in sources)
        has_tuned_model = directory.live_model.get_tuned_model() is not None
        return ErasurePreview(
            crop_count=crop_count,
            labeled_count=sum(source.labeled_count for source in sources),
            imported_count=sum(source.crop_count for source in sources if source.camera is None),
            people_count=sum(source.people_count for source in sources),
            erases_tuned_model=has_tuned_model and crop_count > 0,
        )

    @router.post("/api/erase")
    def erase_data(request: ErasureRequest) -> ErasureSummary:
        is_unlimited = (request.camera, request.since, request.until) == (None, None, None)
        if is_unlimited != request.erases_everything:
            raise ConfigError("specify either camera, since or until, or erases_everything=true")
        since, until = _parse_time_range(request.since, request.until)
        return erase_time_range(directory, request.camera, since, until)

    return router


def _parse_time_range(since: float | None, until: float | None) -> tuple[float, float]:
    start_time = -math.inf if since is None else since
    end_time = math.inf if until is None else until
    if start_time >= end_time:
        raise ConfigError("the start is not before the end", "correct From or Until")
    return start_time, end_time
