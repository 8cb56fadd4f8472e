"""The dashboard's actions. Each does what its command does, and is audited as the page's."""

from typing import Annotated

from fastapi import Body, FastAPI

from fedmask.common.errors import ConfigError
from fedmask_server.config import ServerConfig
from fedmask_server.dashboard.responses import ActionResponse, InviteResponse
from fedmask_server.enrollment.invites import create_invite, format_invite, revoke_site
from fedmask_server.storage.audit_log import attribute_events_to
from fedmask_server.storage.directory import ServerDirectory
from fedmask_server.storage.model_registry import ModelRegistry
from fedmask_server.storage.training_control import pause_training, resume_training

_EVENT_SOURCE = "page"

SiteField = Annotated[str, Body(embed=True)]


def add_action_routes(app: FastAPI, directory: ServerDirectory, config: ServerConfig) -> None:
    """Add the routes that change `directory`. All use POST, whose origin `app` checks."""

    @app.post("/api/invite")
    def invite_site(site: SiteField) -> InviteResponse:
        with attribute_events_to(_EVENT_SOURCE):
            invite = create_invite(directory, site, config.invite_hours)
        content = format_invite(invite)
        return InviteResponse(site=invite.site, expires=invite.expires, content=content)

    @app.post("/api/revoke")
    def revoke_access(site: SiteField) -> ActionResponse:
        with attribute_events_to(_EVENT_SOURCE):
            return ActionResponse(revoke_site(directory, site))

    @app.post("/api/pause")
    def pause_rounds() -> ActionResponse:
        with attribute_events_to(_EVENT_SOURCE):
            pause_training(directory)
        return ActionResponse("Training is paused. Sites keep the published model.")

    @app.post("/api/resume")
    def resume_rounds(
        *, confirms_roster: Annotated[bool, Body(embed=True)] = False
    ) -> ActionResponse:
        with attribute_events_to(_EVENT_SOURCE), directory.database.open_transaction():
            # A restore may have been detected after the page was last updated.
            if directory.history.get_hold() and not confirms_roster:
                raise ConfigError("the server was restored", "review and confirm its roster")
            resume_training(directory)
        return ActionResponse("Training is resumed.")

    @app.post("/api/rollback")
    def roll_back_model(version: Annotated[int, Body(embed=True)]) -> ActionResponse:
        with attribute_events_to(_EVENT_SOURCE):
            ModelRegistry(directory).roll_back(version)
        return ActionResponse(f"Version {version} is published again.")
