"""Building a site's dashboard for review, and reading the stored labels."""

from dataclasses import replace

from fastapi import FastAPI
from fastapi.testclient import TestClient

from fedmask import weights
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask_client.cameras.manager import CameraManager
from fedmask_client.dashboard.app import create_site_dashboard
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.live_model import SITE_DEFAULT, LiveModel
from tests.helpers.site_storage import list_group_ids


def create_dashboard(site: SiteDirectory) -> FastAPI:
    """Create the dashboard of `site`, without camera processes."""
    site.run_privacy.set_settings(PrivacyMode.DP_ADAPTER, 8)
    return create_site_dashboard(site, CameraManager(site, collect=True))


def create_client(app: FastAPI, token: str) -> TestClient:
    """Return an in-process HTTP client that sends `token`."""
    headers = {"Authorization": f"Bearer {token}"}
    return TestClient(app, base_url="http://127.0.0.1", headers=headers)


def read_labels(site):
    """Return the `ReviewLabel` of each reviewed track, by ID."""
    tracks = site.open_crop_store().list_tracks(list_group_ids(site))
    return {track.id: track.label for track in tracks if track.label}


def select_new_model(
    site: SiteDirectory, camera: str = SITE_DEFAULT, graph: bytes | None = None
) -> None:
    """Select a published version for `camera`. By default it has the shipped weights."""
    store = site.open_model_store()
    model = LiveModel("ab" * 32, version=1)
    store.add_model(model, graph or weights.CLASSIFIER.with_suffix(".onnx").read_bytes())
    selections = store.get_selections()
    store.set_selections(selections | {camera: replace(selections[camera], model=model)})
