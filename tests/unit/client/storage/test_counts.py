from datetime import date

import pytest

from fedmask import Label


@pytest.fixture
def counts(site_directory):
    repository = site_directory.counts
    for label in (Label.mask, Label.mask, Label.no_mask, None):
        repository.add_person("gate", 610, label)
    repository.add_person("gate", 3600, Label.incorrect)
    repository.add_person("hall", 3659, None)
    return repository


def test_totals_exclude_unsure_from_mask_rate(counts):
    gate, hall = counts.list_counts(since=659)
    assert gate == {
        "time": 600,
        "camera": "gate",
        "no_mask": 1,
        "mask": 2,
        "incorrect": 1,
        "unsure": 1,
        "mask_rate": 0.5,
    }
    assert hall["unsure"] == 1
    assert hall["mask_rate"] is None


def test_intervals_are_listed_oldest_first(counts):
    rows = counts.list_counts(since=0, interval_minutes=60)
    keys = [(row["time"], row["camera"], row["mask"]) for row in rows]
    assert keys == [(0, "gate", 2), (3600, "gate", 0), (3600, "hall", 0)]


@pytest.mark.parametrize(
    ("camera", "since", "until", "expected_count"),
    [(None, 659, 660, 4), (None, 660, 3600, 0), (None, 660, 3601, 2), ("hall", 0, 9999, 1)],
)
def test_deletion_covers_overlapping_minutes(counts, camera, since, until, expected_count):
    assert counts.delete_counts(camera, since, until) == expected_count
    assert counts.delete_counts(None, 0, 9999) == 6 - expected_count


def test_daily_sum_has_all_cameras_and_ends_at_midnight_utc(counts):
    counts.add_person("hall", 86_399, Label.mask)
    counts.add_person("hall", 86_400, Label.no_mask)
    days = [date(1970, 1, day) for day in (1, 2, 3)]
    assert list(map(counts.sum_labels, days)) == [[1, 3, 1], [1, 0, 0], [0, 0, 0]]
