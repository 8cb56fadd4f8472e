"""The operator's dashboard, over HTTP and in Chromium."""

import csv
import re
from datetime import date
from http.server import BaseHTTPRequestHandler

import httpx
import pytest
from playwright.sync_api import expect

from fedmask_client.federation.enrollment import join_federation
from fedmask_server.dashboard.app import create_dashboard
from fedmask_server.federation.monitor import ClientReport
from fedmask_server.storage.audit_log import AuditEventKind
from fedmask_server.storage.site_reports import SiteReportRepository
from fedmask_server.storage.state_store import DirectoryStateStore
from tests.helpers.browser import (
    PHONE_VIEWPORT,
    click_button,
    has_horizontal_overflow,
    read_chart_traces,
)
from tests.helpers.dashboard import enroll_sites, serve_dashboard
from tests.helpers.fleet_rates import add_fleet_day
from tests.helpers.http import serve_http
from tests.helpers.server import (
    MARKUP_REASON,
    commit_four_rounds,
    load_server_config,
    make_round_record,
)

LONG_NAME = "W" * 64
POLL_INTERVAL_MS = 2000


@pytest.fixture
def app(server_directory):
    return create_dashboard(server_directory, load_server_config("invite_hours=1"))


@pytest.fixture
def dashboard_url(server_directory, app):
    with serve_dashboard(server_directory, app) as url:
        yield url


@pytest.fixture
def four_rounds(server_directory):
    enroll_sites(server_directory, ["a", "b"])
    commit_four_rounds(DirectoryStateStore(server_directory, load_server_config()))


def list_page_events(directory):
    events = directory.audit_log.list_events(100)
    return [(event.kind, event.detail) for event in events if event.source == "page"]


def open_tab(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def test_every_route_requires_the_token_and_a_loopback_host(server_directory, app, dashboard_url):
    assert dashboard_url.host == "127.0.0.1"
    with httpx.Client() as client:
        for route in app.routes:
            (method,) = route.methods
            url = dashboard_url.copy_with(path=route.path)
            for query in (None, b"token=", b"token=%C3%A9"):
                assert client.request(method, url.copy_with(query=query)).status_code == 401
            headers = {"host": "rebound.example"}
            assert client.request(method, url, headers=headers).status_code == 400
    assert server_directory.audit_log.list_events(1) == []


def test_invalid_actions_change_nothing(server_directory, dashboard_url):
    requests = [
        ("invite", {"site": "a/b"}, 400),
        ("invite", {}, 422),
        ("revoke", {"site": "unknown"}, 400),
        ("rollback", {"version": 2**70}, 400),
        ("rollback", {"version": "latest"}, 422),
    ]
    with httpx.Client() as client:
        for action, body, expected_status in requests:
            response = client.post(dashboard_url.copy_with(path=f"/api/{action}"), json=body)
            assert response.status_code == expected_status, response.text
    assert server_directory.audit_log.list_events(1) == []


def test_resume_does_not_confirm_a_roster_that_was_not_shown(server_directory, dashboard_url):
    server_directory.history.start_hold("restored")
    response = httpx.post(dashboard_url.copy_with(path="/api/resume"), json={})
    assert response.status_code == 400
    assert server_directory.history.get_hold() is not None


def test_invite_join_and_revoke(server_directory, superlink, page, tmp_path):
    name = "मुख्य द्वार"
    with server_directory.hold_run_lock():
        page.goto(f"{server_directory.get_run_status().dashboard_url}#sites")
        dialog = page.get_by_role("dialog")
        click_button(page, "Invite a site")
        page.get_by_label("Site name").fill("<b>")
        page.keyboard.press("Enter")
        expect(dialog.get_by_role("alert")).to_contain_text("<b>")

        page.get_by_label("Site name").fill(name)
        with page.expect_download() as download:
            click_button(dialog, "Create the invite")
        assert download.value.suggested_filename.endswith(".invite")
        row = page.locator("#site-rows tr")
        expect(row).to_contain_text(f"{name}Invited")
        join_federation(download.value.path(), tmp_path / "site")
        expect(row).to_contain_text(f"{name}Offline")

        click_button(page, f"Revoke {name}")
        click_button(dialog, "Cancel")
        assert list(server_directory.sites.get_public_keys()) == [name]
        click_button(page, f"Revoke {name}")
        click_button(dialog, "Revoke")
        expect(row).to_have_text(f"{name}Revoked")
    assert server_directory.sites.get_public_keys() == {}
    assert list_page_events(server_directory) == [("invite", name), ("revoke", name)]


def test_pause_resume_and_roster_confirmation(server_directory, dashboard_url, page):
    enroll_sites(server_directory, ["north"])
    page.goto(f"{dashboard_url}#log")
    click_button(page, "Pause training")
    expect(page.locator("#event-rows tr")).to_contain_text(["pause from the page"])
    assert server_directory.activity.is_paused()
    click_button(page, "Resume training")
    expect(page.get_by_role("button", name="Pause training")).to_be_visible()
    assert not server_directory.activity.is_paused()

    server_directory.history.start_hold("the directory was restored")
    expect(page.get_by_role("alert")).to_contain_text("The directory was restored")
    click_button(page, "Confirm the roster and resume")
    expect(page.get_by_role("dialog").get_by_role("listitem")).to_contain_text(["north: "])
    click_button(page, "Confirm and resume")
    expect(page.locator("#warnings")).to_be_hidden()
    assert server_directory.history.get_hold() is None
    kinds = [kind for kind, _ in list_page_events(server_directory)]
    assert kinds == ["pause", "resume", "confirm"]


@pytest.mark.usefixtures("four_rounds")
def test_rounds_are_explained_and_rolled_back(server_directory, dashboard_url, page):
    rejected = make_round_record(
        5,
        is_published=False,
        rejection="on the reference set, accuracy is 9.0 points lower",
        accuracy=None,
        reference_accuracy=0.81,
        published_reference_accuracy=0.9,
    )
    server_directory.rounds.add_round(rejected)
    page.goto(f"{dashboard_url}#rounds")
    rows = page.locator("#round-rows tr")
    expect(rows.nth(0)).to_contain_text("Not publishedOn the reference set, accuracy is 9.0")
    expect(rows.nth(0)).to_contain_text("Not evaluatedNew 81.0%Previous 90.0%")
    expect(rows.nth(1)).to_contain_text("Published, currentNo significant loss at the sites")
    expect(rows.nth(1)).to_contain_text(
        "New 84.0% 70.0\N{EN DASH}95.0%Previous 80.0% 65.0\N{EN DASH}90.0%"
    )
    rows.last.get_by_text("Trained by 1 site").click()
    rows.last.get_by_text("1 absent").click()
    expect(rows.last.get_by_role("listitem")).to_have_text(["a", f"b: {MARKUP_REASON}"])
    expect(rows.get_by_role("button")).to_have_count(2)

    click_button(page, "Roll back to version 2")
    click_button(page.get_by_role("dialog"), "Roll back")
    expected_states = ["Abandoned by a rollback"] * 3 + ["Published, current", "Published"]
    expect(rows.locator(".state")).to_have_text(expected_states)
    expect(rows.last.get_by_role("listitem").first).to_be_visible()  # An update keeps it open.
    assert server_directory.rounds.get_head().version == 2

    click_button(page, "Roll back to the starting model")
    click_button(page.get_by_role("dialog"), "Roll back")
    expect(page.get_by_role("status")).to_have_text("Version 0 is published again.")
    assert list_page_events(server_directory) == [
        ("rollback", "to version 2"),
        ("rollback", "to version 0"),
    ]


def test_log_is_paged_and_searched(server_directory, dashboard_url, page):
    with server_directory.database.open_transaction():
        for index in range(101):
            server_directory.audit_log.add_event(AuditEventKind.JOIN, f"site-{index}")
    page.goto(f"{dashboard_url}#log")
    details = page.locator("#event-rows td:last-child")
    for newest, oldest in [(100, 51), (50, 1)]:
        expect(details).to_have_text([f"site-{i}" for i in range(newest, oldest - 1, -1)])
        server_directory.audit_log.add_event(AuditEventKind.START, "shifts no page")
        click_button(page, "Older")
    expect(details).to_have_text(["site-0"])
    expect(page.get_by_role("button", name="Older")).to_be_disabled()
    click_button(page, "Newer")
    expect(details.first).to_have_text("site-50")
    page.get_by_label("Search the log").fill("SITE-10")
    expect(details).to_have_text(["site-100", "site-10"])


@pytest.mark.usefixtures("four_rounds")
def test_every_tab_fits_a_phone_without_external_requests(server_directory, dashboard_url, page):
    enroll_sites(server_directory, [LONG_NAME, *(f"site-{index}" for index in range(297))])
    server_directory.sites.set_online(["a", "b", LONG_NAME])
    server_directory.sites.add_invite("expired", "digest", 0)
    server_directory.audit_log.add_event(AuditEventKind.JOIN, LONG_NAME)
    reports = {
        LONG_NAME: ClientReport("0.0.9", 2, late_reason=MARKUP_REASON),
        "b": ClientReport(absence_reason="has too few labels"),
    }
    SiteReportRepository(server_directory.database).save_reports(reports)
    for day, mask_rate in [(1, 0.5), (2, 0.6), (4, 0.7)]:
        add_fleet_day(server_directory, date(2026, 3, day), mask_rate)
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.set_viewport_size(PHONE_VIEWPORT)

    page.goto(str(dashboard_url))
    expect(page.locator("#online-count")).to_have_text("3 of 300")
    expect(page.locator("#attention li")).to_have_text(
        [
            f"Late {LONG_NAME}: {MARKUP_REASON}",
            "Offline site-0, site-1, site-2, site-3, site-4 and 292 more",
            "Invite expired expired",
            "Absent b: has too few labels",
        ]
    )
    traces = read_chart_traces(page, "#accuracy-chart")
    assert [trace["x"] for trace in traces] == [[1, 2, 3, 4], [1, 2, 4], [3], []]
    assert not has_horizontal_overflow(page)

    open_tab(page, "Sites")
    site_rows = page.locator("#site-rows tr")
    expect(site_rows).to_have_count(301)
    assert not has_horizontal_overflow(page)
    page.get_by_label("Site state").select_option(label="Invite expired (1)")
    expect(site_rows).to_have_text([re.compile("^expiredInvite expiredInvite again")])
    page.get_by_label("Site state").select_option("")
    page.get_by_label("Filter sites").fill("0.0.9")
    expect(site_rows).to_contain_text([LONG_NAME])
    expect(site_rows).to_have_count(1)

    for name, rows in [("Rounds", "#round-rows tr"), ("Log", "#event-rows tr")]:
        open_tab(page, name)
        expect(page.locator(rows).first).to_be_visible()
        assert not has_horizontal_overflow(page)

    open_tab(page, "Mask rate")
    assert read_chart_traces(page, "#fleet-chart")[1]["y"] == [0.5, 0.6, None, 0.7, None]
    expect(page.locator("#fleet-rows tr").first).to_contain_text(
        "2026-03-0470.0% 64.3\N{EN DASH}75.7%"
    )
    assert not has_horizontal_overflow(page)
    with page.expect_download() as download:
        page.get_by_role("link", name="All days as CSV").click()
    csv_rows = csv.DictReader(download.value.path().read_text().splitlines())
    assert [row["mask_rate"] for row in csv_rows] == ["0.5", "0.6", "0.7"]
    assert {httpx.URL(url).netloc for url in requested_urls} == {dashboard_url.netloc}


def test_page_reports_a_stopped_server_and_a_replaced_token(server_directory, app, page):
    pause_button = page.get_by_role("button", name="Pause training")
    page.clock.install()

    with serve_dashboard(server_directory, app) as url:
        page.goto(f"{url}#sites")
        expect(pause_button).to_be_enabled()
    page.clock.fast_forward(POLL_INTERVAL_MS)
    expect(page.get_by_role("alert")).to_contain_text("The server does not respond")
    expect(pause_button).to_be_disabled()

    with serve_dashboard(server_directory, app):
        page.clock.fast_forward(POLL_INTERVAL_MS)
        expect(pause_button).to_be_enabled()
        expect(page.locator("#fault")).to_be_hidden()

        (server_directory.path / "page.token").write_text("replacement")
        page.clock.fast_forward(POLL_INTERVAL_MS)
        expect(page.get_by_role("alert")).to_contain_text("has been replaced")
        page.reload()
        expect(page.get_by_role("heading")).to_have_text("fedmask: Unauthorized")


def test_other_origin_cannot_act_even_with_the_token(server_directory, dashboard_url, page):
    pause_url = dashboard_url.copy_with(path="/api/pause")

    class OtherOrigin(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            form = f'<form method="post" action="{pause_url}"><button>Submit</button></form>'
            self.wfile.write(form.encode())

    with serve_http(OtherOrigin) as other_url:
        page.goto(other_url)
        click_button(page, "Submit")
        expect(page.get_by_role("heading")).to_have_text("fedmask: Forbidden")
    assert not server_directory.activity.is_paused()
