"""From an RTSP stream, through review and a secure round, to the camera's live model."""

from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from fedmask import Label
from fedmask.common.issues import IssueCollector
from fedmask.data.loader import read_dataset
from fedmask_client.federation.enrollment import join_federation
from fedmask_client.models.ingestion import add_data
from fedmask_client.status import get_site_status
from tests.helpers.deployment import SITE_OVERRIDES, run_service
from tests.helpers.rtsp import encode_clip, generate_walking_frames, publish_clip
from tests.helpers.site import get_total_counts
from tests.helpers.waiting import wait_until

MIN_TRACK_COUNT = 14
ROUND_TIMEOUT_MS = 180_000
IMAGES_PER_PEER = 4


def get_camera_model_name(site):
    (camera,) = get_site_status(site).cameras
    return camera.model_name or ""


def label_tracks(page, site):
    """Label the review grid in the browser."""
    store = site.open_crop_store()
    page.get_by_role("link", name="Review").click()
    expect(page.locator("#grid figure").nth(MIN_TRACK_COUNT - 1)).to_be_visible()
    page.keyboard.press("m")  # labels the selected track as "mask"
    page.keyboard.press("a")  # accepts the predictions for the others
    wait_until(lambda: store.get_training_size().face_count >= site.load_config().min_labels)
    # The site would decline rounds until no label has arrived for 30 s.
    assert site.revisions.is_labeling()
    page.get_by_role("link", name="Model and privacy").click()
    site.revisions.set_labeling(is_active=False)


@pytest.mark.slow
def test_reviewed_stream_trains_live_model(
    server_directory,
    create_invite,
    site_directory,
    rtsp_server,
    start_site,
    page,
    sample_directory,
    cli,
    tmp_path,
):
    site = site_directory
    images = read_dataset(sample_directory).images[: 2 * IMAGES_PER_PEER]
    overrides = [*SITE_OVERRIDES, "tune_after=null"]
    peers = [join_federation(create_invite(name), tmp_path / name, overrides) for name in "bc"]
    for index, peer in enumerate(peers):
        add_data(peer.open_crop_store(), images[index::2], IssueCollector())
    cli("client", "add-camera", site.path, rtsp_server.get_url("gate"), "--name", "Gate")
    clip = encode_clip(generate_walking_frames([Label.no_mask, Label.mask] * 3))

    with ExitStack() as stack:
        stack.enter_context(publish_clip(rtsp_server, "gate", clip))
        process, dashboard_url = start_site(site)
        page.goto(str(dashboard_url))
        expect(page.get_by_alt_text("Live preview of Gate")).to_have_js_property(
            "naturalWidth", 640
        )
        stack.enter_context(run_service(server_directory, "margin=1", "rounds=1"))
        for peer in peers:
            stack.enter_context(run_service(peer))
        wait_until(lambda: site.review.count_pending_tracks() >= MIN_TRACK_COUNT)
        assert get_total_counts(site)["no_mask"]
        label_tracks(page, site)

        assert cli("client", "join", create_invite("a"), site.path).exit_code == 0
        # The gate's verdict depends on the noise and the number of tracks, so a pin overrides it.
        expect(page.locator("#camera-models")).to_contain_text("'version", timeout=ROUND_TIMEOUT_MS)
        assert cli("client", "pin-model", site.path, "published").exit_code == 0
        wait_until(lambda: get_camera_model_name(site).startswith("version"))
        expect(page.get_by_role("row", name="Live model")).to_contain_text("Version")
        expect(page.locator("#sent")).to_contain_text("Masked result")

    assert process.poll() is None
    assert server_directory.rounds.list_rounds()[0].participants == ["a", "b", "c"]
    site_log = (tmp_path / "run.log").read_text()
    assert "Round 1: sent a masked" in site_log
    privacy = get_site_status(site).privacy
    assert 0 < privacy.epsilon <= privacy.budget
    assert "Gate: no longer" not in site_log
