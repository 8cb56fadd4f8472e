"""`forget` and pruning on a full disk, under SIGKILL, and for a large store."""

import math
import subprocess
import sys
import time
import tracemalloc

import pytest

from fedmask.common.errors import StorageError
from fedmask_client.storage import retention
from fedmask_client.storage.erasure import erase_time_range, finish_interrupted_erasures
from fedmask_client.storage.store_status import get_store_status
from tests.helpers.site import get_total_counts, make_track_results
from tests.helpers.site_storage import insert_placeholder_tracks, list_group_ids
from tests.helpers.small_disk import run_with_small_disk

SCENARIO_COMMAND = [sys.executable, "-m", "tests.helpers.erasure_scenarios"]


@pytest.fixture
def interrupted_site(site_directory, monkeypatch):
    def fail_deletion(*_):
        raise StorageError("disk I/O error")

    site_directory.open_crop_store().add_tracks("gate", make_track_results(2, start_time=60))
    with monkeypatch.context() as patch, pytest.raises(StorageError):  # noqa: PT012
        patch.setattr(site_directory.retention, "delete_time_range", fail_deletion)
        erase_time_range(site_directory, "gate", -math.inf, math.inf)
    return site_directory


def test_erasure_and_pruning_work_on_a_full_disk(tmp_path):
    run_with_small_disk(tmp_path, 24, [*SCENARIO_COMMAND, "full_disk", tmp_path])


def test_killed_erasure_is_reported_and_finished(tmp_path):
    output = run_with_small_disk(tmp_path, 8, [*SCENARIO_COMMAND, "kills", tmp_path])
    assert int(output.split()[0]) > 10


@pytest.mark.slow
def test_killed_erasure_with_ample_space_is_reported_and_finished(tmp_path):
    output = subprocess.check_output([*SCENARIO_COMMAND, "kills", tmp_path], text=True)
    assert int(output.split()[0]) > 10


def test_interrupted_erasure_is_reported_unless_it_is_running(interrupted_site, cli):
    report = cli("client", "status", interrupted_site.path, "--json").json["store"]
    assert report["pending_erasures"] == 1
    assert "`forget --camera gate`" in report["problems"][0]
    with interrupted_site.reserve.hold_lock():
        assert get_store_status(interrupted_site).problems == []


def test_finishing_an_erasure_spares_later_tracks(interrupted_site):
    later_tracks = make_track_results(1, start_time=time.time() + 120)
    interrupted_site.open_crop_store().add_tracks("gate", later_tracks)
    finish_interrupted_erasures(interrupted_site)
    assert list_group_ids(interrupted_site) == [3]
    assert get_total_counts(interrupted_site)["mask"] == 1


def test_erasure_includes_tracks_from_before_the_clock_was_set_back(site_directory):
    future_tracks = make_track_results(1, start_time=time.time() + 86_400)
    site_directory.open_crop_store().add_tracks("gate", future_tracks)
    summary = erase_time_range(site_directory, None, -math.inf, math.inf)
    assert (summary.crop_count, summary.people_count) == (2, 1)


def test_memory_does_not_grow_with_the_number_of_tracks(site_directory, monkeypatch):
    monkeypatch.setattr(retention, "_GROUPS_PER_QUERY", 100)
    peak_bytes = []
    for track_count in (300, 2400):
        insert_placeholder_tracks(site_directory, track_count, crop_bytes=10)
        tracemalloc.start()
        try:
            deleted = retention.DeletionCounts()
            time_range = retention.TimeRange(None, -math.inf, math.inf)
            site_directory.retention.delete_time_range(time_range, deleted)
            peak_bytes.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
        assert (deleted.crop_count, deleted.people_count) == (track_count, track_count)
    assert peak_bytes[1] < 2 * peak_bytes[0]
