"""The Review, Labels and Users tabs in Chromium."""

import time
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from fedmask import Label
from fedmask.common.users import Role
from fedmask_client.storage.erasure import forget_data
from tests.helpers.browser import PHONE_VIEWPORT, has_horizontal_overflow
from tests.helpers.dashboard import serve_dashboard
from tests.helpers.review import create_dashboard, read_labels, select_new_model
from tests.helpers.site import get_total_counts, make_track_results

GRID_SIZE = 24
REACTION_TIME_MS = 800
IS_UNCOVERED_SCRIPT = """element => {
    const { left, top, right, bottom } = element.getBoundingClientRect();
    const x = (left + right) / 2;
    return [top + 3, bottom - 3].every(y => element.contains(document.elementFromPoint(x, y)));
}"""


@pytest.fixture
def site(site_directory):
    return site_directory


@pytest.fixture
def url(site):
    with serve_dashboard(site, create_dashboard(site)) as url:
        yield url


def add_tracks(site, count, camera="gate", label=Label.mask, start_time=None):
    tracks = make_track_results(count, label, start_time, crop_count=1)
    site.open_crop_store().add_tracks(camera, tracks)


def pause_clock(page):
    """Stop the timers of all of the context's pages, so that they poll only on `refresh_page`."""
    now = time.time()
    page.clock.install(time=now)
    page.clock.pause_at(now + 3600)


def refresh_page(page):
    page.evaluate("dispatchEvent(new Event('hashchange'))")


def open_review(page, url, card_count):
    """Open the Review tab, and return the IDs of its cards."""
    page.goto(f"{url}#review")
    expect(page.locator("#grid figure")).to_have_count(card_count)
    return list_card_ids(page)


def list_card_ids(page):
    cards = page.locator("#grid figure")
    return cards.evaluate_all("cards => cards.map(card => Number(card.dataset.track))")


def get_caption(page, track_id):
    return page.locator(f"[data-track='{track_id}'] figcaption").filter(visible=True)


def press_keys(page, *keys, expected_pending):
    for key in keys:
        page.keyboard.press(key)
    expect(page.locator("#waiting")).to_have_text(f"({expected_pending})")


def test_labels_and_undo_survive_a_reload(site, url, page):
    add_tracks(site, 27)
    pause_clock(page)
    ids = open_review(page, url, GRID_SIZE)
    expect(page.locator("#grid figure:nth-child(odd) small")).to_have_text(["Random sample"] * 12)
    press_keys(page, "n", "c", "ArrowRight", "x", expected_pending=24)
    assert read_labels(site) == {ids[0]: "no_mask", ids[1]: "unclear", ids[3]: "not_a_face"}
    assert get_total_counts(site)["mask"] == 26

    page.reload()
    expect(get_caption(page, ids[0])).to_have_text("✓ No mask")
    press_keys(page, "u", "u", expected_pending=26)
    assert read_labels(site) == {ids[0]: "no_mask"}
    assert get_total_counts(site)["mask"] == 27

    get_caption(page, ids[0]).click()
    page.get_by_role("button", name="Incorrect").click()
    expect(get_caption(page, ids[0])).to_have_text("✓ Incorrect")
    press_keys(page, "a", expected_pending=3)
    expect(page.locator("#grid figure")).to_have_count(3)
    assert read_labels(site) == dict.fromkeys(ids, "mask") | {ids[0]: "incorrect"}

    press_keys(page, "u", "u", expected_pending=26)
    expect(get_caption(page, ids[0])).to_have_text("✓ No mask")
    assert list_card_ids(page) == ids
    assert read_labels(site) == {ids[0]: "no_mask"}


def test_repeated_input_labels_no_unseen_card(site, url, page):
    add_tracks(site, 60)
    pause_clock(page)
    ids = open_review(page, url, GRID_SIZE)
    accept_button = page.get_by_role("button", name="Accept the grid")
    accept_button.dblclick()
    expect(get_caption(page, ids[0])).to_have_count(0)
    accept_button.click()
    expect(page.locator("#review-notice")).to_contain_text("Check the new cards")
    assert read_labels(site).keys() == set(ids)

    next_ids = list_card_ids(page)
    page.locator("#review-toolbar .no_mask").dblclick()
    for key in ("Enter", "i"):
        for _ in range(5):
            page.keyboard.down(key)
        page.keyboard.up(key)
    # Actions run in order, so this label is saved after any repeated one.
    page.keyboard.press("x")
    expect(page.locator("#grid .not_a_face")).to_have_count(1)
    labels = read_labels(site)
    assert [labels.get(track_id) for track_id in next_ids[:5]] == [
        "no_mask",
        "no_mask",
        "incorrect",
        "not_a_face",
        None,
    ]

    page.clock.run_for(REACTION_TIME_MS)
    press_keys(page, "a", expected_pending=12)


def test_second_tab_neither_overwrites_nor_undoes_labels(site, url, page):
    add_tracks(site, 5)
    pause_clock(page)
    other_page = page.context.new_page()
    ids = open_review(page, url, 5)
    assert open_review(other_page, url, 5) == ids
    press_keys(page, "n", expected_pending=4)

    other_page.keyboard.press("m")
    expect(other_page.locator("#review-error")).to_contain_text("labeled the card “No mask”")
    expect(get_caption(other_page, ids[0])).to_have_text("✓ No mask")
    press_keys(other_page, "u", "i", expected_pending=3)
    assert read_labels(site) == {ids[0]: "no_mask", ids[1]: "incorrect"}

    # The selected card now shows the other tab's label, which the user has not chosen to edit.
    refresh_page(page)
    expect(get_caption(page, ids[1])).to_have_text("✓ Incorrect")
    page.keyboard.press("m")
    expect(page.locator("#review-error")).to_contain_text("labeled the card “Incorrect”")

    get_caption(other_page, ids[0]).click()
    other_page.keyboard.press("m")
    expect(get_caption(other_page, ids[0])).to_have_text("✓ Mask")
    page.keyboard.press("u")
    expect(page.locator("#review-error")).to_contain_text("Nothing was undone")
    assert read_labels(site) == {ids[0]: "mask", ids[1]: "incorrect"}


def test_erased_cards_are_removed_and_never_ticked(site, url, page):
    add_tracks(site, 3)
    pause_clock(page)
    open_review(page, url, 3)
    forget_data(site, "gate", None, None)
    page.keyboard.press("m")
    expect(page.locator("#review-error")).to_contain_text("have been erased")
    expect(page.locator("#grid figure")).to_have_count(0)
    assert read_labels(site) == {}


def test_idle_tab_refills_reranks_and_erases(site, url, page):
    add_tracks(site, 2, label=Label.incorrect)
    ids = open_review(page, url, 2)
    add_tracks(site, 3, label=Label.incorrect)
    expect(page.locator("#grid figure")).to_have_count(5)
    assert list_card_ids(page)[:2] == ids

    select_new_model(site)
    expect(page.locator("#review-notice")).to_contain_text("new model")
    (guess,) = {track.predicted_label for track in site.open_crop_store().list_pending_tracks(5)}
    assert guess != Label.incorrect
    expect(page.locator(f"#grid figure.{guess.name}")).to_have_count(5)

    forget_data(site, None, None, None)
    expect(page.locator("#nothing")).to_be_visible()
    assert page.locator("#grid img").count() == 0


def test_phone_shows_the_card_and_errors_and_accepts_only_visible_cards(site, url, page):
    add_tracks(site, 30)
    pause_clock(page)
    page.set_viewport_size(PHONE_VIEWPORT)
    is_offline = False
    # A route that is added after the navigation may miss the request.
    page.route("**/api/**", lambda route: route.abort() if is_offline else route.fallback())
    ids = open_review(page, url, GRID_SIZE)
    selected_card = page.locator("#grid [aria-current]")
    page.get_by_role("button", name="Accept the grid").click()
    expect(page.locator("#review-notice")).to_contain_text("have been on screen")
    accepted_ids = read_labels(site).keys()
    assert accepted_ids in (set(ids[:4]), set(ids[:6]))

    for key, row_count in [("ArrowDown", 6), ("ArrowUp", 5)]:
        index = ids.index(int(selected_card.get_attribute("data-track")))
        index += 2 * row_count * (1 if key == "ArrowDown" else -1)
        for _ in range(row_count):
            page.keyboard.press(key)
        expect(selected_card).to_have_attribute("data-track", str(ids[index]))
        assert selected_card.evaluate(IS_UNCOVERED_SCRIPT)

    is_offline = True
    page.locator("#review-toolbar .mask").click()
    expect(page.locator("#review-error")).to_contain_text("not saved")
    assert page.locator("#review-error").evaluate(IS_UNCOVERED_SCRIPT)
    assert selected_card.evaluate(IS_UNCOVERED_SCRIPT)
    assert page.locator("#grid .saved").count() == len(accepted_ids)
    assert not has_horizontal_overflow(page)

    # `forget` also works while the site is stopped.
    refresh_page(page)
    expect(selected_card.locator("img")).to_be_hidden()


def test_labels_are_browsed_filtered_and_corrected(site, url, page):
    add_tracks(site, 50)
    add_tracks(site, 1, "hall", start_time=datetime(2020, 5, 17, 12, tzinfo=UTC).timestamp())
    site.review.set_labels(dict.fromkeys(range(1, 51), "mask"))
    site.review.set_labels({51: "no_mask"}, "Ann <b>")
    pause_clock(page)
    page.set_viewport_size(PHONE_VIEWPORT)
    page.goto(f"{url}#labels")
    cards = page.locator("#labeled-cards figure")
    expect(cards).to_have_count(48)
    assert not has_horizontal_overflow(page)
    page.get_by_role("button", name="Older").click()
    expect(cards).to_have_count(3)
    page.get_by_label("Seen until").fill("2020-05-18")
    expect(cards).to_have_count(1)

    cards.click()
    dialog = page.locator("#label-dialog")
    expect(dialog).to_contain_text("No mask: Ann <b>")
    site.review.set_labels({51: "unclear"}, "Bob")
    dialog.get_by_role("button", name="Incorrect").click()
    expect(dialog).to_contain_text("not saved. Bob labeled the card “Cannot tell”")
    dialog.get_by_role("button", name="Incorrect").click()
    expect(dialog).to_be_hidden()
    expect(cards).to_contain_text("✓ Incorrectowner")
    assert read_labels(site)[51] == "incorrect"

    cards.click()
    forget_data(site, "hall", None, None)
    page.clock.resume()
    expect(page.locator("#label-count")).to_contain_text("No label matches")
    assert page.locator("[data-tab='labels'] img").count() == 0


@pytest.mark.slow
def test_reviewer_is_added_labels_and_is_revoked(site, url, page):
    add_tracks(site, 2)
    pause_clock(page)
    page.goto(f"{url}#users")
    page.get_by_role("button", name="Add a user").click()
    page.locator("#dialog").get_by_label("Name").fill("Ann </script>")
    page.locator("#dialog select").select_option(Role.REVIEWER)
    page.get_by_role("button", name="Create the link").click()
    expect(page.locator("#users")).to_contain_text("Ann </script>Reviewer")

    reviewer_page = page.context.new_page()
    ids = open_review(reviewer_page, page.locator("#new-link").input_value(), 2)
    press_keys(reviewer_page, "m", expected_pending=1)
    assert site.labeled_tracks.count_by_user() == {"Ann </script>": 1}

    page.get_by_role("button", name="Revoke").click()
    page.locator("#dialog").get_by_role("button", name="Revoke").click()
    expect(page.locator("#users tr")).to_have_count(0)
    reviewer_page.keyboard.press("m")
    expect(reviewer_page.locator("#review-error")).to_contain_text("not saved. The token")
    assert read_labels(site) == {ids[0]: "mask"}
