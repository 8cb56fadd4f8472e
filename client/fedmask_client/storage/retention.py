"""Deleting a site's data: by age, by total size, or by camera and time range.

Transactions are short, and are sized to the free disk space. Memory does not grow with the store.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from fedmask.storage.database import Database, Repository
from fedmask.storage.disk_reserve import RESERVE_BYTES, DiskReserve
from fedmask_client.config import RetentionConfig
from fedmask_client.storage.counts import SECONDS_PER_MINUTE, CountRepository
from fedmask_client.storage.quarantine import DAMAGED_MODEL_FILE, QuarantineRepository
from fedmask_client.storage.review import ReviewState
from fedmask_client.storage.revisions import RevisionRepository

_SECONDS_PER_DAY = 86_400
_BYTES_PER_MEGABYTE = 1e6
_GROUPS_PER_QUERY = 5000
_MAX_CROPS_PER_COMMIT = 500  # Each commit overwrites the pages that it frees, while writers wait.
_WAL_BYTES_PER_CROP = 2**17  # An upper bound, with the pages of indexes and of auto-vacuum.
_COUNT_ROWS_PER_CROP = 50  # Deleting this many rows of counts writes no more than one crop.
_PAUSE_SECONDS = 0.02  # SQLite has no lock queue, so other writers need a gap between commits.

# Expired tracks come first, then the unlabeled ones, and within each kind the oldest.
_PRUNING_ORDER_QUERY = """
    SELECT id, review = :labeled AS is_labeled, bytes,
        began < iif(review = :labeled, :labeled_cutoff, :unlabeled_cutoff) AS is_expired
    FROM sightings WHERE camera IS NOT NULL
    ORDER BY is_expired DESC, is_labeled, began, id LIMIT :limit
"""
_IN_TIME_RANGE = "(:camera IS NULL OR camera = :camera) AND ended >= :since AND began < :until"


class TimeRange(NamedTuple):
    """A range of Unix times at one camera. None is all cameras, and the images from `add-data`."""

    camera: str | None
    since: float
    until: float


@dataclass
class DeletionCounts:
    """How many crops were deleted, how many of those had a label, and how many counted people."""

    crop_count: int = 0
    labeled_count: int = 0
    people_count: int = 0


class RetentionRepository(Repository):
    """The deletions of crops and counts. They need no store key."""

    def __init__(self, database: Database, reserve: DiskReserve) -> None:
        super().__init__(database)
        self._reserve = reserve
        self._counts = CountRepository(database)
        self._quarantine = QuarantineRepository(database)
        self._revisions = RevisionRepository(database)

    def prune_tracks(self, config: RetentionConfig) -> int:
        """Delete the tracks that exceed the limits of `config`, and return their number of crops.

        Images from `add-data` are neither pruned nor counted toward the size.
        """
        deleted = DeletionCounts()
        with self._reserve.hold_lock():
            while excess_tracks := self._find_excess_tracks(config):
                # Each pass checks the states again, so a track that has just been labeled is kept.
                for is_labeled in (False, True):
                    track_ids = [key for key, value in excess_tracks.items() if value == is_labeled]
                    self._delete_groups(track_ids, deleted, keep_labeled=not is_labeled)
            cutoff_time = time.time() - _SECONDS_PER_DAY * config.days
            old_content_ids = self._quarantine.list_old_content_ids(cutoff_time)
            self._apply_in_batches(self._quarantine.delete_content, old_content_ids)
            expired_ids = self._quarantine.list_expired_ids(cutoff_time)
            self._apply_in_batches(self._quarantine.delete_items, expired_ids)
            self._revisions.delete_expired_tombstones()
            self._database.purge_deleted_rows()
        return deleted.crop_count + len(old_content_ids)

    def clear_quarantine(self) -> None:
        """Delete the quarantined items. Damage that is still in place stays on record."""
        with self._reserve.hold_lock():
            item_ids = self._quarantine.list_expired_ids(math.inf)
            self._apply_in_batches(self._quarantine.delete_items, item_ids)
            self._database.path.with_name(DAMAGED_MODEL_FILE).unlink(missing_ok=True)
            self._database.purge_deleted_rows()

    def has_data(self, time_range: TimeRange) -> bool:
        """Return whether any crop or count overlaps `time_range`."""
        with self._database.open_snapshot() as connection:
            query = f"""
                SELECT 1 FROM sightings WHERE {_IN_TIME_RANGE}
                UNION ALL SELECT 1 FROM quarantine WHERE {_IN_TIME_RANGE}
                UNION ALL SELECT 1 FROM counts WHERE (:camera IS NULL OR camera = :camera)
                    AND 60 * (minute + 1) > :since AND 60 * minute < :until
                LIMIT 1
            """  # noqa: S608 - only a constant is interpolated
            return connection.execute(query, time_range._asdict()).fetchone() is not None

    def delete_time_range(self, time_range: TimeRange, deleted: DeletionCounts) -> None:
        """Delete the crops and counts that overlap `time_range`, and add them to `deleted`.

        The caller must hold the reserve's lock, and must purge the deleted rows.
        """
        last_id = 0
        while group_ids := self._list_group_ids(time_range, after_id=last_id):
            self._delete_groups(group_ids, deleted, keep_labeled=False)
            last_id = group_ids[-1]
        quarantined_ids = self._quarantine.list_crop_ids(*time_range)
        self._apply_in_batches(self._quarantine.delete_items, quarantined_ids)
        deleted.crop_count += len(quarantined_ids)
        deleted.people_count += self._delete_counts(time_range)

    def _list_group_ids(self, time_range: TimeRange, *, after_id: int) -> list[int]:
        with self._database.open_snapshot() as connection:
            rows = connection.execute(
                f"SELECT id FROM sightings WHERE id > :after_id AND {_IN_TIME_RANGE} "  # noqa: S608
                "ORDER BY id LIMIT :limit",
                time_range._asdict() | {"after_id": after_id, "limit": _GROUPS_PER_QUERY},
            )
            return [row["id"] for row in rows]

    def _find_excess_tracks(self, config: RetentionConfig) -> dict[int, bool]:
        """Return the next tracks to prune, and for each ID whether it is labeled."""
        now = time.time()
        parameters = {
            "labeled": ReviewState.LABELED,
            "labeled_cutoff": now - _SECONDS_PER_DAY * config.labeled_days,
            "unlabeled_cutoff": now - _SECONDS_PER_DAY * config.days,
            "limit": _GROUPS_PER_QUERY,
        }
        excess_tracks = {}
        with self._database.open_snapshot() as connection:
            query = "SELECT total(bytes) FROM sightings WHERE camera IS NOT NULL"
            (stored_bytes,) = connection.execute(query).fetchone()
            for row in connection.execute(_PRUNING_ORDER_QUERY, parameters).fetchall():
                if not row["is_expired"] and stored_bytes <= _BYTES_PER_MEGABYTE * config.megabytes:
                    break
                excess_tracks[row["id"]] = bool(row["is_labeled"])
                stored_bytes -= row["bytes"]
        return excess_tracks

    def _delete_groups(
        self, group_ids: Iterable[int], deleted: DeletionCounts, *, keep_labeled: bool
    ) -> None:
        remaining_ids = deque(group_ids)
        while remaining_ids:
            with self._open_batch() as max_crops:
                self._delete_batch(remaining_ids, max_crops, deleted, keep_labeled=keep_labeled)

    def _delete_batch(
        self, group_ids: deque[int], max_crops: int, deleted: DeletionCounts, *, keep_labeled: bool
    ) -> None:
        """Delete up to `max_crops` crops, and remove the finished groups from `group_ids`."""
        with self._database.open_transaction() as connection:
            while group_ids and max_crops > 0:
                group_id = group_ids[0]
                query = "SELECT 1 FROM sightings WHERE id = ? AND review = ?"
                arguments = [group_id, ReviewState.LABELED]
                if keep_labeled and connection.execute(query, arguments).fetchone():
                    group_ids.popleft()
                    continue
                # An image of a crowd can have more crops than a full disk can delete at once.
                crops = connection.execute(
                    "DELETE FROM crops WHERE id IN "
                    "(SELECT id FROM crops WHERE sighting = ? LIMIT ?) RETURNING label",
                    [group_id, max_crops],
                ).fetchall()
                if len(crops) < max_crops:
                    connection.execute("DELETE FROM sightings WHERE id = ?", [group_ids.popleft()])
                labeled_count = sum(crop["label"] is not None for crop in crops)
                if labeled_count:
                    self._revisions.mark_labels_changed()
                deleted.crop_count += len(crops)
                deleted.labeled_count += labeled_count
                max_crops -= max(len(crops), 1)

    def _delete_counts(self, time_range: TimeRange) -> int:
        """Delete the counts in consecutive slices of time, and return their number of people."""
        camera, since, until = time_range
        people_count = 0
        while since < until:
            with self._open_batch() as max_crops:
                end_time = min(self._find_slice_end(since, _COUNT_ROWS_PER_CROP * max_crops), until)
                people_count += self._counts.delete_counts(camera, since, end_time)
            since = end_time
        return people_count

    def _find_slice_end(self, since: float, row_count: int) -> float:
        """Return the start of a minute that is about `row_count` rows of counts after `since`."""
        with self._database.open_snapshot() as connection:
            row = connection.execute(
                "SELECT minute FROM counts WHERE minute > ? ORDER BY minute LIMIT 1 OFFSET ?",
                [since / SECONDS_PER_MINUTE, row_count],
            ).fetchone()
        return SECONDS_PER_MINUTE * float(row["minute"]) if row else math.inf

    def _apply_in_batches(
        self, delete: Callable[[Collection[int]], None], item_ids: Sequence[int]
    ) -> None:
        while item_ids:
            with self._open_batch() as max_crops:
                delete(item_ids[:max_crops])
            item_ids = item_ids[max_crops:]

    @contextmanager
    def _open_batch(self) -> Iterator[int]:
        """Open a transaction, and yield the number of crops that it has the space to delete."""
        self._reserve.release_if_needed()
        if self._reserve.get_free_bytes() < 2 * RESERVE_BYTES:
            self._database.purge_deleted_rows()  # A reader must not make the WAL grow.
        max_crops = self._reserve.get_free_bytes() // _WAL_BYTES_PER_CROP
        with self._database.open_transaction():
            yield min(max(max_crops, 1), _MAX_CROPS_PER_COMMIT)
        time.sleep(_PAUSE_SECONDS)
