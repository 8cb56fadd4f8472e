import math
import time
from datetime import datetime

import pytest

from fedmask import Label
from fedmask.common.errors import StorageError
from fedmask_client.storage.erasure import ErasureSummary, erase_time_range, forget_data
from fedmask_client.storage.live_model import SHIPPED_MODEL, SITE_DEFAULT, LiveModel, Selection
from fedmask_client.storage.review import ReviewLabel
from tests.helpers.crops import make_colored_crops
from tests.helpers.site import get_total_counts, make_track_results
from tests.helpers.site_storage import add_labeled_images, list_group_ids


@pytest.fixture
def store(site_directory):
    return site_directory.open_crop_store()


def test_added_images_are_erased_only_with_all_cameras(site_directory, store):
    store.add_tracks("gate", make_track_results(3))
    site_directory.review.set_labels({1: ReviewLabel.MASK})
    add_labeled_images(site_directory, make_colored_crops(1).crops, [Label.mask])
    assert forget_data(site_directory, "gate", None, None) == ErasureSummary(6, 2, 3)
    assert forget_data(site_directory, None, None, None) == ErasureSummary(1, 1, 0)


def test_tombstone_drops_only_overlapping_tracks_of_its_camera(site_directory, store):
    open_track = make_track_results(1, start_time=time.time() - 5)
    erase_time_range(site_directory, "gate", -math.inf, math.inf)
    store.add_tracks("gate", open_track)
    assert get_total_counts(site_directory)["mask"] == 0
    store.add_tracks("hall", open_track)
    store.add_tracks("gate", make_track_results(1))
    assert get_total_counts(site_directory)["mask"] == 2


def test_until_date_includes_its_whole_day(site_directory, store):
    for start in (datetime(2026, 5, 1, 23, 59, 50), datetime(2026, 5, 2)):
        store.add_tracks("gate", make_track_results(1, start_time=start.timestamp()))
    forget_data(site_directory, None, None, "2026-05-01")
    assert list_group_ids(site_directory) == [2]


def test_tuned_model_is_deleted_even_if_purge_fails(site_directory, store, monkeypatch):
    def fail_purge():
        raise StorageError("blocked by a reader")

    store.add_tracks("gate", make_track_results(1))
    models = site_directory.open_model_store()
    tuned = LiveModel("digest", tuning_inputs="")
    models.add_model(tuned, b"graph")
    models.set_selections({SITE_DEFAULT: Selection(model=tuned, anchor=tuned, reason="")})
    erase_time_range(site_directory, "hall", -math.inf, math.inf)
    assert models.get_main_selection().model == tuned

    monkeypatch.setattr(site_directory.database, "purge_deleted_rows", fail_purge)
    with pytest.raises(StorageError):
        erase_time_range(site_directory, "gate", -math.inf, math.inf)
    assert models.get_main_selection().model == SHIPPED_MODEL
    assert models.list_models() == []
