"""The Mask rate tab, its CSV files and its printable report, in Chromium."""

import csv
import time

import httpx
from playwright.sync_api import expect

from fedmask import Label
from fedmask.common.users import Role
from tests.helpers.browser import PHONE_VIEWPORT, has_horizontal_overflow, read_chart_traces
from tests.helpers.site_page import serve_site_page

CAMERA_NAME = "Tür <b>&amp;"


def download_rows(page, link_name):
    with page.expect_download() as download:
        page.get_by_role("link", name=link_name).click()
    return list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))


def test_viewer_reads_filters_and_exports_a_report_on_a_phone(site_directory, page):
    for camera, hours_ago, label in [
        (CAMERA_NAME, 12, Label.no_mask),
        (CAMERA_NAME, 6, Label.mask),
        ("Hall", 48, Label.incorrect),
    ]:
        site_directory.counts.add_person(camera, time.time() - 3600 * hours_ago, label)
    token = site_directory.users.add_user("Ann", Role.VIEWER)
    page.set_viewport_size(PHONE_VIEWPORT)
    with serve_site_page(site_directory) as owner_url:
        url = owner_url.copy_set_param("token", token)
        page.goto(f"{url}#rates")
        expect(page.locator("#rate-headline")).to_contain_text("50.0% 95% interval 1.3–98.7%")  # noqa: RUF001
        expect(page.locator("#rate-basis")).to_contain_text("not the model's errors")
        expect(page.locator("#totals td:first-child")).to_have_text(
            ["All cameras", "Hall", CAMERA_NAME]
        )
        page.locator("#chart .point").first.wait_for()
        rates = read_chart_traces(page, "#chart")[-1]["y"]
        assert rates[rates.index(0) :][:7] == [0, *[None] * 5, 1]
        assert not has_horizontal_overflow(page)

        page.locator("#report-camera").select_option(CAMERA_NAME)
        expect(page.locator("#totals tr")).to_have_count(1)
        page.locator("#chart .point").first.hover(force=True)
        expect(page.locator("#chart .hovertext")).to_contain_text(f"{CAMERA_NAME}: 0.0%")
        total = download_rows(page, "This report as CSV")[0]
        assert (total["camera"], total["estimate"]) == (CAMERA_NAME, "0.5")
        assert len(download_rows(page, "All hourly counts as CSV")) == 3

        printable_url = page.locator("#report-print").evaluate("link => link.href")
        page.locator("#span").select_option("custom")
        page.locator("#report-since").fill("2100-01-01T00:00")
        expect(page.locator("#report-error")).to_contain_text("is not before the end")
        expect(page.locator("#report")).to_be_hidden()

        page.goto(printable_url)
        expect(page.locator("h1")).to_have_text(f"Mask rate: {CAMERA_NAME}")
        assert page.locator("img").evaluate("image => image.naturalWidth") > 0
        assert token not in page.url + page.content()
        assert not has_horizontal_overflow(page)
        assert httpx.get(page.url, trust_env=False).status_code == 401
