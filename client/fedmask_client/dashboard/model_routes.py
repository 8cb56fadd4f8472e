"""The routes that compare the site's models, and pin a camera to one."""

from typing import Annotated

from fastapi import APIRouter, Body

from fedmask.common.users import Role
from fedmask.web.access import allow_role
from fedmask_client.models.comparison import ModelComparer, ModelComparison
from fedmask_client.models.pinning import pin_model
from fedmask_client.status import LiveModelStatus
from fedmask_client.storage.directory import SiteDirectory

TextField = Annotated[str, Body(embed=True)]


def create_model_router(directory: SiteDirectory) -> APIRouter:
    """Create the routes of the Model and privacy tab."""
    router = APIRouter()
    comparer = ModelComparer(directory)

    @router.get("/api/models")
    @allow_role(Role.VIEWER)
    def compare_models(camera: str | None = None) -> ModelComparison:
        return comparer.compare_models(camera)

    @router.post("/api/models/pin")
    def pin_camera_model(camera: TextField, model: TextField) -> LiveModelStatus:
        pin_model(directory, model, camera)
        return LiveModelStatus.from_selection(directory.live_model.get_selection(camera))

    return router
