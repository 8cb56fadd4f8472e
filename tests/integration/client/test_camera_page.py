"""The Cameras tab in Chromium: editing cameras, and never showing a stale or unblurred state."""

import signal

import httpx
import numpy as np
import pytest
from playwright.sync_api import expect

from fedmask.common.users import Role
from fedmask_client.cameras.editing import edit_camera
from tests.helpers.browser import PHONE_VIEWPORT, click_button, has_horizontal_overflow
from tests.helpers.rtsp import publish_clip
from tests.helpers.site_page import (
    BLURRED_WIDTH,
    UNBLURRED_WIDTH,
    StubCameraManager,
    add_watching_camera,
    serve_site_page,
)

TRIANGLE = [(0.1, 0.2), (0.6, 0.2), (0.3, 0.8)]


@pytest.fixture
def dashboard_url(site_directory):
    add_watching_camera(site_directory)
    with serve_site_page(site_directory) as url:
        yield url


def open_editor(page):
    click_button(page, "Edit Gate")
    expect(page.locator("#camera-editor")).to_be_visible()
    expect(page.locator("#stage-message")).to_be_empty()


def save_editor(page, site):
    click_button(page, "Save")
    expect(page.locator("#camera-editor")).to_be_hidden()
    return site.cameras.get_configs()["Gate"]


def project_points(page, points):
    """Convert fractions of the displayed frame to pixels of the viewport."""
    box = page.locator("#stage-frame").bounding_box()
    return [(box["x"] + x * box["width"], box["y"] + y * box["height"]) for x, y in points]


def drag_mouse(page, start, end):
    start_pixel, end_pixel = project_points(page, [start, end])
    page.mouse.move(*start_pixel)
    page.mouse.down()
    page.mouse.move(*end_pixel)
    page.mouse.up()


def hold_requests(page, pattern):
    """Leave matching requests unanswered, as a hung site does. Return the list of their routes."""
    routes = []
    page.route(pattern, lambda route, _: routes.append(route))
    return routes


def assert_points_equal(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=0.01)


def test_add_edit_and_remove_camera(site_directory, page, tmp_path):
    site = site_directory
    existing_file = tmp_path / "private.mp4"
    existing_file.touch()
    with serve_site_page(site) as url:
        page.goto(str(url))
        click_button(page, "Add a camera")
        dialog = page.locator("#dialog")
        dialog.get_by_label("Name").fill("Gate")
        dialog.get_by_label("Address").fill(str(existing_file))
        click_button(dialog, "Add the camera")
        expect(dialog.get_by_role("alert")).to_contain_text("neither a URL nor a USB camera")
        dialog.get_by_label("Address").fill("rtsp://user:hunter2@127.0.0.1:1/<img>")
        dialog.get_by_label("Store face crops").uncheck()
        click_button(dialog, "Add the camera")
        expect(page.locator("#views")).to_contain_text("rtsp://127.0.0.1:1/<img>")
        assert not site.cameras.get_configs()["Gate"].collect

        click_button(page, "Edit Gate")
        page.get_by_text("Advanced").click()
        page.get_by_label("USB frame size").fill("large")
        click_button(page, "Save")
        expect(page.locator("#editor-error")).to_have_text(
            "Gate was not saved. capture_size: write a size as WIDTHxHEIGHT, such as 1280x720."
        )
        page.get_by_label("USB frame size").clear()
        page.get_by_label("Frames per second").fill("5")
        edit_camera(site, "Gate", settings={"min_face": 30})  # as another administrator would
        assert "hunter2" not in page.content()
        config = save_editor(page, site)
        assert (config.fps, config.min_face) == (5, 30)
        assert "hunter2" in site.open_camera_store().list_cameras()[0].location

        click_button(page, "Edit Gate")
        page.get_by_label("New address").fill("rtsp://127.0.0.1:2/other")
        save_editor(page, site)
        assert site.open_camera_store().list_cameras()[0].location == "rtsp://127.0.0.1:2/other"

        click_button(page, "Edit Gate")
        click_button(page, "Remove…")
        click_button(dialog, "Remove the camera")
        expect(page.get_by_text("No camera yet")).to_be_visible()
    assert site.cameras.get_configs() == {}


@pytest.mark.slow
def test_draw_and_change_shapes_by_mouse(site_directory, dashboard_url, page):
    page.goto(str(dashboard_url))
    open_editor(page)
    click_button(page, "Exclude zone")
    pixels = project_points(page, TRIANGLE)
    for pixel in pixels[:2]:
        page.mouse.click(*pixel)
    click_button(page, "Save")
    expect(page.locator("#editor-error")).to_contain_text("unfinished")
    for pixel in project_points(page, [TRIANGLE[2], TRIANGLE[0]]):
        page.mouse.click(*pixel)
    drag_mouse(page, TRIANGLE[0], (-0.02, 0.1))  # beyond the edge
    drag_mouse(page, (0.45, 0.5), (0.6, 0.6))  # the middle of an edge
    click_button(page, "Counting line")
    drag_mouse(page, (0.8, 0.1), (0.8, 0.9))
    page.get_by_label("Count people who cross").select_option(label="← To the left")
    config = save_editor(page, site_directory)
    assert_points_equal(config.exclude, [[(0, 0.1), (0.6, 0.2), (0.6, 0.6), (0.3, 0.8)]])
    assert_points_equal(config.line, [(0.8, 0.1), (0.8, 0.9)])
    assert config.direction == "left"
    expect(page.locator("#views polygon")).to_have_count(1)

    open_editor(page)
    expect(page.locator("#direction :checked")).to_have_text("← To the left")
    page.mouse.click(*project_points(page, [(0.3, 0.4)])[0])
    click_button(page, "Delete the zone")
    page.keyboard.press("Escape")
    click_button(page.get_by_role("dialog", name="Discard the changes?"), "Cancel")
    changed = save_editor(page, site_directory)
    assert (changed.exclude, changed.line, changed.direction) == ([], config.line, "left")


def test_draw_by_touch_on_a_rotated_frame_at_390_px(site_directory, dashboard_url, page):
    session = page.context.new_cdp_session(page)
    session.send("Emulation.setTouchEmulationEnabled", {"enabled": True})

    def send_touch(*points):
        for index, (x, y) in enumerate(project_points(page, points)):
            event_type = "touchMove" if index else "touchStart"
            event = {"type": event_type, "touchPoints": [{"x": x, "y": y}]}
            session.send("Input.dispatchTouchEvent", event)
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    page.set_viewport_size(PHONE_VIEWPORT)
    page.goto(str(dashboard_url))
    open_editor(page)
    page.get_by_label("Rotation").select_option("90")
    click_button(page, "Include zone")
    for point in TRIANGLE:
        send_touch(point)
    click_button(page, "Finish the zone")
    send_touch(TRIANGLE[2], (0.3, 0.7), (0.3, 0.6))
    click_button(page, "Counting line")
    send_touch((0.1, 0.9), (0.5, 0.9), (0.9, 0.9))
    page.get_by_label("Count people who cross").select_option(label="↓ Downward")
    click_button(page, "Add counting hours")
    click_button(page, "Mon")
    page.get_by_label("End", exact=True).fill("00:00")
    page.get_by_label("Time zone").select_option("UTC")
    expect(page.get_by_role("button", name="Save")).to_be_in_viewport(ratio=1)
    assert page.locator("#editor-body").evaluate("body => body.scrollWidth <= body.clientWidth")

    config = save_editor(page, site_directory)
    assert config.rotate == 90
    # The settings describe the frame before its clockwise rotation: (u, v) was at (v, 1 - u).
    assert_points_equal(config.include, [[(0.2, 0.9), (0.2, 0.4), (0.6, 0.7)]])
    assert_points_equal(config.line, [(0.9, 0.9), (0.9, 0.1)])
    assert config.direction == "right"
    assert (config.schedule, config.timezone) == ("tue,wed,thu,fri 07:00-24:00", "UTC")
    assert not has_horizontal_overflow(page)
    open_editor(page)
    expect(page.locator(".window-days [aria-pressed=true]")).to_have_count(4)
    assert save_editor(page, site_directory) == config


def test_blurring_removes_the_unblurred_frame_at_once(dashboard_url, page):
    page.goto(str(dashboard_url))
    image = page.locator("#views img")
    expect(image).to_have_js_property("naturalWidth", BLURRED_WIDTH)
    page.get_by_label("Blur faces").uncheck()
    expect(image).to_have_js_property("naturalWidth", UNBLURRED_WIDTH)

    held_routes = hold_requests(page, "**/api/view?*")
    while not held_routes:
        page.wait_for_timeout(20)
    page.get_by_label("Blur faces").check()
    assert image.get_attribute("src") is None
    with page.expect_request("**/api/view?*blurred=true"):
        held_routes[0].continue_()  # This unblurred frame arrives after the click.
    assert image.get_attribute("src") is None


def test_hung_or_stopped_site_is_not_shown_as_counting(site_directory, page):
    add_watching_camera(site_directory)
    camera_manager = StubCameraManager()
    tile = page.locator("#views figure")

    def assert_disconnected():
        expect(page.locator("#fault")).to_contain_text("The site does not respond")
        assert tile.get_attribute("class") == "unknown"
        assert tile.locator(".state").inner_text() == "Unknown"
        assert tile.locator("img").get_attribute("src") is None

    with serve_site_page(site_directory, camera_manager) as url:
        page.goto(str(url))
        expect(tile.locator("img")).to_be_visible()
        camera_manager.has_frames = False
        expect(tile.locator(".state")).to_have_text("No recent frame")
        expect(tile.locator("img")).to_be_hidden()
        camera_manager.has_frames = True
        expect(tile.locator("img")).to_be_visible()

        hold_requests(page, "**/api/**")
        assert_disconnected()
        page.unroute_all()  # This lets the held requests continue.
        expect(tile.locator(".state")).to_have_text("Counting")
        expect(page.locator("#fault")).to_be_hidden()
    assert_disconnected()


def test_viewer_sees_health_but_no_preview_address_or_action(site_directory, dashboard_url, page):
    token = site_directory.users.add_user("Ann", Role.VIEWER)
    url = dashboard_url.copy_set_param("token", token)
    statuses = []
    page.on("response", lambda response: statuses.append(response.status))
    page.goto(str(url))
    expect(page.locator("#views .state")).to_have_text("Counting")
    assert page.locator("#views img, #views button, #add-camera, [href='#data']").count() == 0
    assert set(statuses) == {200}
    status_text = httpx.get(url.copy_with(path="/api/status")).text
    assert "127.0.0.1" not in status_text
    assert site_directory.dashboard_token not in status_text


@pytest.mark.slow
def test_real_camera_with_a_suspended_site(
    site_directory, start_site, rtsp_server, walking_clip, page
):
    process, url = start_site(site_directory)
    with publish_clip(rtsp_server, "gate", walking_clip):
        page.goto(str(url))
        click_button(page, "Add a camera")
        page.locator("#dialog").get_by_label("Address").fill(rtsp_server.get_url("gate"))
        click_button(page, "Add the camera")
        expect(page.locator("#views img")).to_be_visible()
        process.send_signal(signal.SIGSTOP)
        try:
            expect(page.locator("#views .state")).to_have_text("Unknown")
            expect(page.locator("#views img")).to_be_hidden()
        finally:
            process.send_signal(signal.SIGCONT)
        expect(page.locator("#views img")).to_be_visible()
