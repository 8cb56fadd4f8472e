import time

import pytest

from fedmask import Label
from fedmask_client.config import RetentionConfig
from fedmask_client.storage.review import ReviewLabel
from tests.helpers.crops import make_colored_crops
from tests.helpers.site import get_total_counts, make_track_results
from tests.helpers.site_storage import add_labeled_images, list_crop_ciphertexts, list_group_ids

SECONDS_PER_DAY = 86_400


@pytest.fixture
def store(site_directory):
    return site_directory.open_crop_store()


def prune_tracks(site, *overrides):
    site.retention.prune_tracks(site.load_config(overrides).retention)


def test_age_limits_depend_on_label_and_exempt_added_images(site_directory, store):
    for age_days in (400, 15, 13):
        start_time = time.time() - age_days * SECONDS_PER_DAY
        store.add_tracks("gate", make_track_results(2, start_time=start_time))
    site_directory.review.set_labels({1: ReviewLabel.MASK, 3: ReviewLabel.MASK})
    add_labeled_images(site_directory, make_colored_crops(1).crops, [Label.no_mask])

    prune_tracks(site_directory)
    assert list_group_ids(site_directory) == [3, 5, 6, 7]
    prune_tracks(site_directory, "keep.labelled_days=1e-9", "keep.megabytes=1e-9")
    assert list_group_ids(site_directory) == [7]
    assert get_total_counts(site_directory)["mask"] == 6


def test_size_limit_deletes_unlabeled_and_oldest_tracks_first(site_directory, store):
    for index in range(6):
        start_time = time.time() - 60 + index
        store.add_tracks("gate", make_track_results(1, start_time=start_time, crop_count=1))
    site_directory.review.set_labels(
        {1: ReviewLabel.MASK, 2: ReviewLabel.MASK, 6: ReviewLabel.NOT_A_FACE}
    )
    track_bytes = len(list_crop_ciphertexts(site_directory, "gate")[0])
    initial_bytes = site_directory.database.path.stat().st_size

    for capacity, expected_ids in [(5, [1, 2, 4, 5, 6]), (3, [1, 2, 6]), (1, [2])]:
        megabytes = (capacity + 0.5) * track_bytes / 1e6
        config = RetentionConfig(days=1, labeled_days=1, megabytes=megabytes)
        site_directory.retention.prune_tracks(config)
        assert list_group_ids(site_directory) == expected_ids
    assert site_directory.database.path.stat().st_size < initial_bytes - 4 * track_bytes


def test_track_labeled_during_pruning_is_kept(site_directory, store, monkeypatch):
    store.add_tracks("gate", make_track_results(2, start_time=time.time() - 15 * SECONDS_PER_DAY))
    find_excess_tracks = site_directory.retention._find_excess_tracks

    def find_and_label(config):
        excess_tracks = find_excess_tracks(config)
        site_directory.review.set_labels({1: ReviewLabel.MASK})
        return excess_tracks

    monkeypatch.setattr(site_directory.retention, "_find_excess_tracks", find_and_label)
    prune_tracks(site_directory)
    assert list_group_ids(site_directory) == [1]
