"""The status report that every tab polls."""

from dataclasses import dataclass, replace
from typing import Annotated

from fastapi import APIRouter
from pydantic import Field

from fedmask.common.users import Role
from fedmask.web.access import CurrentUser, allow_role
from fedmask_client.status import SiteStatus, get_site_status
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.sent_log import SentLogEntry

_SENT_LOG_LENGTH = 50


@dataclass(frozen=True, kw_only=True)
class StatusResponse(SiteStatus):
    """The site's status, with the latest sent messages."""

    sent_log: Annotated[list[SentLogEntry], Field(serialization_alias="sent")]


def create_status_router(directory: SiteDirectory) -> APIRouter:
    """Create `/api/status`."""
    router = APIRouter()

    @router.get("/api/status")
    @allow_role(Role.VIEWER)
    def get_status(user: CurrentUser) -> StatusResponse:
        # `dashboard_url` contains the owner's token.
        status = replace(get_site_status(directory), dashboard_url=None)
        if not user.has_role(Role.ADMINISTRATOR):
            status = _remove_addresses(status)
        sent_log = directory.sent_log.list_entries(_SENT_LOG_LENGTH)
        return StatusResponse(**vars(status), sent_log=sent_log)

    return router


def _remove_addresses(status: SiteStatus) -> SiteStatus:
    """Remove the fields that name a camera's host, this machine or a local path."""
    cameras = [replace(camera, address="", error_message=None) for camera in status.cameras]
    store = replace(status.store, problems=[])
    return replace(
        status,
        activity="running" if status.running else "stopped",  # The text can quote any error.
        cameras=cameras,
        store=store,
        tunnel_command=None,
        model_path=None,
    )
