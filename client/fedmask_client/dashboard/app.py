"""The site's dashboard. The page is static, and fetches its data with the token in its URL."""

from functools import partial

from fastapi import FastAPI

from fedmask.web.dashboard import create_dashboard_app
from fedmask_client.cameras.manager import CameraManager
from fedmask_client.dashboard.camera_routes import create_camera_router
from fedmask_client.dashboard.data_routes import create_data_router
from fedmask_client.dashboard.label_routes import create_label_router
from fedmask_client.dashboard.model_routes import create_model_router
from fedmask_client.dashboard.report_routes import create_report_router
from fedmask_client.dashboard.review_routes import create_review_router
from fedmask_client.dashboard.status_routes import create_status_router
from fedmask_client.dashboard.user_routes import create_user_router
from fedmask_client.monitoring.metrics import collect_site_metrics
from fedmask_client.storage.directory import SiteDirectory


def create_site_dashboard(directory: SiteDirectory, camera_manager: CameraManager) -> FastAPI:
    """Create the app that serves the page, its API, `/counts.csv` and `/metrics`."""
    collect_metrics = partial(collect_site_metrics, directory)
    app = create_dashboard_app(directory, "client", collect_metrics, directory.users.find_user)
    app.include_router(create_status_router(directory))
    app.include_router(create_camera_router(directory, camera_manager))
    app.include_router(create_model_router(directory))
    app.include_router(create_data_router(directory))
    app.include_router(create_review_router(directory))
    app.include_router(create_label_router(directory))
    app.include_router(create_user_router(directory))
    app.include_router(create_report_router(directory))
    return app
