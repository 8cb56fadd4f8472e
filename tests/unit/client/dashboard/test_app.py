import pytest
from fastapi.testclient import TestClient

from fedmask.federation.privacy_mode import PrivacyMode
from fedmask_client.dashboard.app import create_site_dashboard


class StubCameraManager:
    def request_preview(self, camera_name, *, blurred):
        return f"blurred={blurred}".encode() if camera_name == "gate" else None


@pytest.fixture
def client(site_directory):
    site_directory.run_privacy.set_settings(PrivacyMode.DP_ADAPTER, 3)
    app = create_site_dashboard(site_directory, StubCameraManager())
    headers = {"Authorization": f"Bearer {site_directory.dashboard_token}"}
    return TestClient(app, base_url="http://127.0.0.1", headers=headers)


def test_status_adds_sent_log(site_directory, client):
    site_directory.sent_log.add_entry("webhook", 12)
    response = client.get("/api/status")
    assert response.headers["Cache-Control"] == "no-store"
    status = response.json()
    assert status["privacy"] == {"mode": "dp_adapter", "epsilon": 0, "budget": 3}
    assert status["tracks_to_review"] == 0
    assert [(entry["kind"], entry["bytes"]) for entry in status["sent"]] == [("webhook", 12)]


def test_preview_is_blurred_by_default(client):
    assert client.get("/api/view?camera=gate").text == "blurred=True"
    assert client.get("/api/view?camera=gate&blurred=false").text == "blurred=False"
    assert client.get("/api/view?camera=unknown").status_code == 204
