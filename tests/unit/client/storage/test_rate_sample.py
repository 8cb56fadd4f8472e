import math
import random
from datetime import date

import pytest

from fedmask import Label
from fedmask_client.storage import tracks
from fedmask_client.storage.review import ReviewLabel
from tests.helpers.site import get_total_counts, make_track_results

ALL_MINUTES = range(10**9)


@pytest.fixture
def site(site_directory, monkeypatch):
    """A site with the tracks 1 to 60, counted as `mask` at the Unix time 630."""
    monkeypatch.setattr(tracks.secrets, "randbits", random.Random(0).getrandbits)
    results = make_track_results(60, start_time=630, crop_count=1)
    site_directory.open_crop_store().add_tracks("gate", results)
    return site_directory


def set_labels(site, track_ids, label):
    site.review.set_labels(dict.fromkeys(track_ids, label))


def list_sample_labels(site):
    return [track.label for track in site.rate_sample.list_sample(ALL_MINUTES)]


def delete_tracks(site, track_ids):
    with site.database.open_transaction() as connection:
        connection.executemany("DELETE FROM sightings WHERE id = ?", zip(track_ids))


def test_not_a_face_corrects_the_counts_reversibly_but_not_the_released_sums(site):
    for label, expected_count in [
        (ReviewLabel.NOT_A_FACE, 58),
        (ReviewLabel.NOT_A_FACE, 58),
        (None, 60),
        (ReviewLabel.NOT_A_FACE, 58),
        (ReviewLabel.UNCLEAR, 60),
        (ReviewLabel.NO_MASK, 60),
    ]:
        set_labels(site, [1, 2], label)
        assert get_total_counts(site)["mask"] == expected_count
        assert site.counts.sum_labels(date(1970, 1, 1)) == [0, 60, 0]


def test_label_does_not_change_erased_counts(site):
    set_labels(site, [1], ReviewLabel.NOT_A_FACE)
    set_labels(site, site.rate_sample.draw_tracks(5), ReviewLabel.MASK)
    assert site.counts.delete_counts("gate", 650, 660) == 59
    site.review.set_labels({1: None, 2: ReviewLabel.NOT_A_FACE})
    assert site.counts.list_counts(0) == []
    assert list_sample_labels(site) == []


def test_sample_includes_the_tracks_that_were_labeled_as_hard_cases(site):
    set_labels(site, range(1, 31), ReviewLabel.NO_MASK)
    track_ids = site.rate_sample.draw_tracks(15)
    assert track_ids != sorted(track_ids)
    assert site.rate_sample.draw_tracks(15) == track_ids
    set_labels(site, track_ids, ReviewLabel.MASK)
    labels = list_sample_labels(site)
    assert labels.count("mask") == 15
    assert 8 <= labels.count("no_mask") <= 22


def test_labeled_tracks_from_a_pruned_time_are_not_drawn(site):
    set_labels(site, [1, 5, 21], ReviewLabel.NO_MASK)
    delete_tracks(site, set(range(1, 21)) - {1, 5})
    set_labels(site, site.rate_sample.draw_tracks(60), ReviewLabel.MASK)
    assert sorted(list_sample_labels(site)) == ["mask"] * 39 + ["no_mask"]


def test_skipped_tracks_stay_in_the_sample_and_unreached_ones_do_not(site):
    skipped, labeled, *unreached = site.rate_sample.draw_tracks(5)
    assert list_sample_labels(site) == []
    set_labels(site, [labeled], ReviewLabel.MASK)
    assert list_sample_labels(site) == [None, "mask"]
    delete_tracks(site, [skipped, *unreached])
    set_labels(site, site.rate_sample.draw_tracks(1), ReviewLabel.INCORRECT)
    assert list_sample_labels(site) == [None, "mask", "incorrect"]


def test_counts_name_the_model_of_the_camera(site):
    with site.database.open_transaction() as connection:
        connection.execute("INSERT INTO models (sha256, stored_time) VALUES ('abc', 0)")
        connection.execute(
            "INSERT INTO camera_models (camera, model, reason) VALUES ('gate', 'abc', '')"
        )
    site.open_crop_store().add_tracks("gate", make_track_results(1, crop_count=0))
    groups = site.counts.list_groups(ALL_MINUTES)
    assert {group.model == "abc": group.mask for group in groups} == {False: 60, True: 1}


def test_rollups_equal_the_minutes_after_random_erasures(site_directory):
    rng = random.Random(0)
    counts = site_directory.counts
    people = [(rng.choice("ab"), rng.randrange(5000)) for _ in range(600)]
    with site_directory.database.open_transaction() as connection:
        for camera, minute in people:
            counts.add_person(camera, 60 * minute, Label.mask)
        for _ in range(30):
            start = rng.randrange(5000)
            erased = range(start, start + rng.choice([1, 20, 100, 500]))
            counts.delete_counts("a", 60 * erased.start, 60 * erased.stop)
            people = [item for item in people if item[0] != "a" or item[1] not in erased]
            minutes = range(*sorted(rng.sample(range(5000), 2)))
            expected_count = sum(minute in minutes for _, minute in people)
            assert sum(group.mask for group in counts.list_groups(minutes)) == expected_count
            rows = counts.list_counts_in_range(minutes, rng.choice([7, 30, 1440]))
            assert sum(row["mask"] for row in rows) == expected_count
        assert counts.delete_counts(None, -math.inf, math.inf) == len(people)
        assert connection.execute("SELECT count(*) FROM count_rollups").fetchone()[0] == 0
