"""Readers and writers of one site database, on separate threads and connections."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from fedmask_client.status import get_site_status
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.erasure import erase_time_range
from fedmask_client.storage.review import ReviewLabel
from tests.helpers.site import make_track_results
from tests.helpers.site_storage import find_files_containing, list_crop_ciphertexts, list_group_ids
from tests.helpers.waiting import wait_until

TIMEOUT_SECONDS = 15  # below the database's busy timeout, so that waiting for a lock fails a test


@pytest.fixture
def site(site_directory):
    """A site with tracks 1 and 2 from `gate`, and 3 and 4 from `hall`, held open as by `run`."""
    with site_directory.hold_run_lock():
        store = site_directory.open_crop_store()
        for camera in ("gate", "hall"):
            store.add_tracks(camera, make_track_results(2))
        yield site_directory


@pytest.fixture
def pool():
    with ThreadPoolExecutor(4) as pool:
        yield pool


def test_export_in_progress_does_not_block_label(site, pool):
    def set_label_during_query():
        pool.submit(site.review.set_labels, {1: ReviewLabel.MASK}).result(TIMEOUT_SECONDS)
        connection.set_progress_handler(None, 0)
        return 0

    # SQLite calls the handler from inside the export's query. If it raises, the query fails.
    with site.database.open_snapshot() as connection:
        assert site.review.count_pending_tracks() == 4
        connection.set_progress_handler(set_label_during_query, 20)
        rows = site.counts.list_counts(since=0, interval_minutes=60)
    assert [row["mask"] for row in rows] == [2, 2]
    assert site.review.count_pending_tracks() == 3


def test_waiting_purge_does_not_block_label(site, pool):
    erased = list_crop_ciphertexts(site, "hall")
    with site.database.open_snapshot():
        site.counts.list_counts(since=0)
        erasure = pool.submit(erase_time_range, site, "hall", -math.inf, math.inf)
        wait_until(lambda: pool.submit(list_group_ids, site).result() == [1, 2])
        with pytest.raises(TimeoutError):
            erasure.result(timeout=0.3)
        pool.submit(site.review.set_labels, {1: ReviewLabel.MASK}).result(TIMEOUT_SECONDS)
        assert not erasure.done()
    assert erasure.result(TIMEOUT_SECONDS).crop_count == 4
    assert find_files_containing(site, erased) == set()


def test_reads_do_not_take_write_lock(site, pool):
    def read_everything():
        reopened = SiteDirectory(site.path)
        store = reopened.open_crop_store()
        get_site_status(reopened)
        store.load_training_faces()
        store.load_evaluation_faces()
        store.load_pseudo_labeled_faces(1)
        store.get_training_size()
        reopened.open_camera_store().list_cameras()
        reopened.cameras.get_known_names()
        reopened.alerts.list_alerts()
        reopened.counts.list_counts(since=0)
        reopened.ledger.get_spent()
        reopened.peers.get_fingerprints()
        reopened.revisions.get_revision()
        reopened.roster.get_approved()
        reopened.sent_log.list_entries(1)
        return store.list_pending_tracks(10)

    with site.database.open_transaction():
        site.review.set_labels({1: ReviewLabel.MASK})
        pending_tracks = pool.submit(read_everything).result(TIMEOUT_SECONDS)
    assert len(pending_tracks) == 4  # The label was not committed yet.
