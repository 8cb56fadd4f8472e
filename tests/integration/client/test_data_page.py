"""Erasing data on the dashboard, and the errors that the dashboard shows."""

import math
import random
from datetime import datetime

import httpx
import pytest
from playwright.sync_api import expect

from fedmask_client.storage.erasure import erase_time_range
from fedmask_client.storage.inventory import list_inventory
from fedmask_client.storage.live_model import LiveModel
from tests.helpers.browser import PHONE_VIEWPORT, has_horizontal_overflow
from tests.helpers.site import get_total_counts, make_track_results
from tests.helpers.site_page import add_watching_camera, serve_site_page

NOON = datetime.fromisoformat("2026-03-02T12:00+09:00").timestamp()


@pytest.fixture
def dashboard_url(site_directory):
    """Gate has 3 tracks at noon in Tokyo and 2 an hour later. The removed Hall has 4 at noon."""
    add_watching_camera(site_directory)
    store = site_directory.open_crop_store()
    store.add_tracks("Gate", make_track_results(3, start_time=NOON))
    store.add_tracks("Gate", make_track_results(2, start_time=NOON + 3600))
    store.add_tracks("Hall", make_track_results(4, start_time=NOON))
    with serve_site_page(site_directory) as url:
        yield url


def test_erasure_is_confirmed_with_what_it_deletes(site_directory, dashboard_url, page):
    site_directory.open_model_store().add_model(LiveModel("0" * 64, tuning_inputs="x"), b"")
    session = page.context.new_cdp_session(page)
    session.send("Emulation.setTimezoneOverride", {"timezoneId": "Asia/Tokyo"})
    page.set_viewport_size(PHONE_VIEWPORT)
    page.goto(f"{dashboard_url}#data")
    rows = page.locator("#stored-data tr")
    expect(rows).to_have_text(["Gate5100", "Hall (removed)480"])
    assert not has_horizontal_overflow(page)
    page.locator("#erase-camera").select_option("Gate")
    page.locator("#erase-until").fill("2026-03-02T12:30")
    page.get_by_role("button", name="Erase…").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("Gate, until Mar 2, 2026, 12:30 PM (Asia/Tokyo)")
    expect(dialog.get_by_role("listitem")).to_contain_text(["6 face crops", "3 people", "tuned"])
    page.keyboard.press("Enter")  # The focus is on Cancel.
    expect(dialog).to_be_hidden()
    assert get_total_counts(site_directory)["mask"] == 9

    page.get_by_role("button", name="Erase…").click()
    dialog.get_by_role("button", name="Erase permanently").click()
    expect(page.locator("#notice")).to_have_text("Erased 6 face crops and the counts of 3 people.")
    expect(rows).to_have_text(["Gate240", "Hall (removed)480"])
    assert site_directory.live_model.get_tuned_model() is None

    page.locator("#erase-camera").select_option("")
    page.locator("#erase-until").clear()
    page.get_by_role("button", name="Erase…").click()
    dialog.get_by_role("button", name="Erase permanently").click()
    expect(dialog.locator("input:invalid")).to_be_focused()
    dialog.get_by_label("to confirm").fill("erase")
    page.keyboard.press("Enter")
    expect(rows).to_have_text(["Gate000"])


@pytest.mark.parametrize(
    "body",
    [
        {},
        {"camera": None, "since": None, "until": None},
        {"camera": "Gate", "since": None, "until": None, "erases_everything": True},
        {"camera": None, "since": NOON + 1, "until": NOON},
    ],
)
def test_ambiguous_erasure_is_rejected(site_directory, dashboard_url, body):
    response = httpx.post(dashboard_url.copy_with(path="/api/erase"), json=body)
    assert response.is_client_error
    assert get_total_counts(site_directory)["mask"] == 9


def test_inventory_predicts_each_erasure(site_directory):
    rng = random.Random(0)
    store = site_directory.open_crop_store()
    for _ in range(60):
        start_time = NOON + rng.uniform(0, 1800)
        store.add_tracks(rng.choice("ab"), make_track_results(1, start_time=start_time))
    starts = [NOON + rng.uniform(0, 1800) for _ in range(6)]
    time_ranges = [(start, start + rng.uniform(1, 200)) for start in starts]
    for since, until in [(0, 1), (NOON + 1e6, math.inf), *time_ranges, (-math.inf, math.inf)]:
        inventory = list_inventory(site_directory, since, until)
        erased = erase_time_range(site_directory, None, since, until)
        assert erased.crop_count == sum(source.crop_count for source in inventory)
        assert erased.people_count == sum(source.people_count for source in inventory)


def test_failed_requests_are_explained(dashboard_url, page):
    responses_by_message = {
        "The site does not respond. Check": {"status": 502, "content_type": "text/html"},
        "The site could not handle the request (HTTP 500). Check its log.": {
            "status": 500,
            "content_type": "text/plain",
            "body": "Internal Server Error",
        },
        "The site rejected a value as invalid.": {"status": 422, "json": {"detail": []}},
        "The site does not respond. Check that it runs": None,
    }
    page.goto(f"{dashboard_url}#data")
    for message, response in responses_by_message.items():
        page.route(
            "**/api/erase/preview?*",
            lambda route, _, response=response: (
                route.fulfill(**response) if response else route.abort()
            ),
        )
        page.get_by_role("button", name="Erase…").click()
        expect(page.locator("#fault")).to_contain_text(message)
