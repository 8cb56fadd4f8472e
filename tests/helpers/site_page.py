"""Serving a site's dashboard with cameras whose frames and health a test controls."""

from contextlib import contextmanager

import cv2
import numpy as np

from fedmask.federation.privacy_mode import PrivacyMode
from fedmask_client.cameras.health import CameraHealth, CameraState, write_health_file
from fedmask_client.dashboard.app import create_site_dashboard
from tests.helpers.dashboard import serve_dashboard
from tests.helpers.site import make_camera_config

BLURRED_WIDTH = 320
UNBLURRED_WIDTH = 640


class StubCameraManager:
    """Returns plain 16:9 previews, whose width shows whether they are blurred."""

    def __init__(self):
        self.has_frames = True

    def request_preview(self, _camera_name, *, blurred):
        width = BLURRED_WIDTH if blurred else UNBLURRED_WIDTH
        _, jpeg = cv2.imencode(".jpg", np.full((width * 9 // 16, width, 3), 128, np.uint8))
        return jpeg.tobytes() if self.has_frames else None


def add_watching_camera(site, name="Gate", **config_changes):
    """Store a camera with the password `hunter2`, and record that it is watching."""
    address = f"127.0.0.1:1/{name}"
    config = make_camera_config(**config_changes)
    site.open_camera_store().add_camera(
        f"rtsp://user:hunter2@{address}", f"rtsp://{address}", name, config
    )
    health = CameraHealth(
        state=CameraState.WATCHING, resolution="640x360", input_side=640, fps=12, rotation=0
    )
    write_health_file(site, dict.fromkeys(site.cameras.get_configs(), health))


@contextmanager
def serve_site_page(site, camera_manager=None):
    """Serve the dashboard of `site`, and yield its URL with the owner's token."""
    site.run_privacy.set_settings(PrivacyMode.DP_ADAPTER, 8)
    app = create_site_dashboard(site, camera_manager or StubCameraManager())
    with serve_dashboard(site, app) as url:
        yield url
