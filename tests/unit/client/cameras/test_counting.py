import time

import pytest

from fedmask.common.errors import StorageError
from fedmask_client.cameras.counting import TrackRecorder
from tests.helpers.site import get_total_counts, make_track_results


class StubStore:
    def __init__(self):
        self.is_full = False
        self.results = []

    def add_tracks(self, _camera_name, results):
        if self.is_full:
            raise StorageError("the disk is full")
        self.results += results


def test_results_are_stored_once_in_unix_time(site_directory):
    store = site_directory.open_crop_store()
    recorder = TrackRecorder(store, "gate")
    recorder.enqueue_results(make_track_results(2, start_time=time.monotonic()))
    recorder.write_batch()
    recorder.write_batch()
    assert get_total_counts(site_directory)["mask"] == 2
    start_times = [track.start_time for track in store.list_pending_tracks(9)]
    assert start_times == pytest.approx([time.time()] * 2, abs=60)


def test_oldest_and_latest_results_survive_write_failures():
    store = StubStore()
    store.is_full = True
    recorder = TrackRecorder(store, "gate", max_queued_tracks=2)
    results = make_track_results(6, crop_count=0)
    for result in results:
        recorder.enqueue_results([result])
        with pytest.raises(StorageError):
            recorder.write_batch()
    store.is_full = False
    recorder.write_batch()
    recorder.write_batch()
    expected = [results[index].probabilities.max() for index in (0, 1, 4, 5)]
    assert [result.probabilities.max() for result in store.results] == expected
