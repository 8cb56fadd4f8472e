"""The site's dashboard, over HTTP and in Chromium."""

import time
from http.server import BaseHTTPRequestHandler

import httpx
import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from fedmask import Label
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask_client.cameras.manager import CameraManager
from fedmask_client.dashboard.app import create_site_dashboard
from fedmask_client.status import get_site_status
from tests.helpers.browser import PHONE_VIEWPORT, has_horizontal_overflow
from tests.helpers.dashboard import serve_dashboard
from tests.helpers.http import serve_http
from tests.helpers.site import make_track_results


@pytest.fixture
def app(site_directory):
    """A dashboard with 27 tracks to review, of which higher IDs are more uncertain."""
    store = site_directory.open_crop_store()
    store.add_tracks("Tür", make_track_results(27))
    store.add_tracks("Tür", make_track_results(9, Label.no_mask, crop_count=0))
    store.add_tracks("Tür", make_track_results(5, None, crop_count=0))
    two_hours_ago = time.time() - 7200
    store.add_tracks("Hall", make_track_results(4, Label.incorrect, two_hours_ago, crop_count=0))
    site_directory.run_privacy.set_settings(PrivacyMode.DP_ADAPTER, 8)
    return create_site_dashboard(site_directory, CameraManager(site_directory, collect=True))


@pytest.fixture
def dashboard_url(site_directory, app):
    with serve_dashboard(site_directory, app) as url:
        yield url


def read_stored_labels(site):
    """Return the label of each reviewed track by ID. It is None for "not a face"."""
    with site.database.open_snapshot() as connection:
        rows = connection.execute(
            "SELECT sighting, label FROM sightings JOIN crops ON sighting = sightings.id "
            "WHERE review"
        )
        return {row["sighting"]: row["label"] for row in rows}


def test_every_route_requires_the_token_and_a_loopback_host(site_directory, app, dashboard_url):
    port = dashboard_url.port
    tunnel_command = get_site_status(site_directory).tunnel_command
    assert tunnel_command.startswith(f"ssh -L {port}:127.0.0.1:{port} ")
    paths = app.openapi()["paths"]
    assert {"/", "/metrics", "/api/view", "/api/erase"} <= set(paths)
    with httpx.Client() as client:
        for path, (method, *_) in paths.items():
            url = dashboard_url.copy_with(path=path)
            wrong_token_url = url.copy_with(query=b"token=x")
            assert client.request(method, wrong_token_url, json={}).status_code == 401
            assert (
                client.request(method, url, headers={"host": "rebound.example"}).status_code == 400
            )


def test_changed_token_takes_effect(site_directory, dashboard_url):
    (site_directory.path / "page.token").write_text("replacement")
    assert httpx.get(dashboard_url).status_code == 401
    assert httpx.get(dashboard_url.copy_set_param("token", "replacement")).status_code == 200


def test_metrics(dashboard_url):
    text = httpx.get(dashboard_url.copy_with(path="/metrics")).text
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert samples["fedmask_mask_rate", "Tür"] == 0.75
    assert samples["fedmask_people", "Tür", "unsure"] == 5
    assert samples["fedmask_tracks_to_review",] == 27
    assert ("fedmask_mask_rate", "Hall") not in samples


@pytest.mark.slow
def test_every_tab_fits_390_px_without_external_requests(dashboard_url, page):
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.set_viewport_size(PHONE_VIEWPORT)
    page.goto(f"{dashboard_url}#rates")
    expect(page.locator("#chart .main-svg").first).to_be_attached()
    for link in page.locator("nav a").all():
        link.click()
        expect(link).to_have_attribute("aria-current", "page")
        assert not has_horizontal_overflow(page)
    expect(page.locator("#facts")).to_contain_text("0.00 spent of 8")
    assert {httpx.URL(url).netloc for url in requested_urls} == {dashboard_url.netloc}


def test_other_origin_cannot_frame_label_or_read(site_directory, dashboard_url, page):
    class OtherOrigin(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(f'<iframe src="{dashboard_url}"></iframe>'.encode())

    page.goto(str(dashboard_url))
    with serve_http(OtherOrigin) as other_url:
        page.goto(other_url)
    assert "fedmask site" not in page.frames[1].content()

    post_script = """url => fetch(url, {method: "POST", mode: "no-cors", credentials: "include",
                                        body: new Blob(['{"1": "mask"}'])}).catch(() => {})"""
    page.evaluate(post_script, str(dashboard_url.copy_with(path="/api/labels", query=None)))
    assert read_stored_labels(site_directory) == {}

    read_script = "url => fetch(url).then(() => 'read', () => 'blocked')"
    assert page.evaluate(read_script, str(dashboard_url.copy_with(path="/api/review"))) == "blocked"
