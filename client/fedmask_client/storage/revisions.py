"""The `store` and `forgotten` tables: what has changed in the site's data, and when."""

import time
from typing import NamedTuple

from fedmask.storage.database import Repository
from fedmask_client.storage.releases import ReleaseRepository

_TOMBSTONE_SECONDS = 86_400
_LABELING_TIMEOUT_SECONDS = 30


class DataRevision(NamedTuple):
    """The Unix times of the last label change, and of the last `forget` if it was recent."""

    labels_changed_time: float
    erasure_time: float | None


class RevisionRepository(Repository):
    """Change tracking, for work that runs while labels are added or data is erased."""

    def get_revision(self) -> DataRevision:
        """Return a value that differs after any label change or `forget`."""
        with self._database.open_snapshot() as connection:
            labels_changed_time, erasure_time = connection.execute(
                "SELECT labels_changed, (SELECT max(done) FROM forgotten) FROM store"
            ).fetchone()
        return DataRevision(labels_changed_time, erasure_time)

    def mark_labels_changed(self, *, has_new_labels: bool = False) -> None:
        """Record a change of the labels. Only `has_new_labels` allows new `full_model` releases."""
        with self._database.open_transaction() as connection:
            connection.execute("UPDATE store SET labels_changed = ?", [time.time()])
            if has_new_labels:
                ReleaseRepository(self._database).reset_counts()

    def set_labeling(self, *, is_active: bool) -> None:
        """Record that more labels are likely to follow, or that the last one has been stored."""
        with self._database.open_transaction() as connection:
            labeling_time = time.time() if is_active else 0
            connection.execute("UPDATE store SET labeling_time = ?", [labeling_time])

    def is_labeling(self) -> bool:
        """Return whether `set_labeling` has recently recorded that labeling is active."""
        with self._database.open_snapshot() as connection:
            labeling_time = connection.execute("SELECT labeling_time FROM store").fetchone()[0]
        return abs(time.time() - float(labeling_time)) < _LABELING_TIMEOUT_SECONDS

    def add_tombstone(self, camera: str | None, since: float, until: float) -> None:
        """Record that a time range, up to now at the latest, is erased. None is every camera."""
        now = time.time()
        with self._database.open_transaction() as connection:
            connection.execute(
                "INSERT INTO forgotten (camera, since, until, done) VALUES (?, ?, ?, ?)",
                [camera, since, min(until, now), now],
            )

    def has_tombstone(self, camera: str, start_time: float, end_time: float) -> bool:
        """Return whether a recently erased time range of `camera` overlaps the given one."""
        with self._database.open_snapshot() as connection:
            row = connection.execute(
                "SELECT 1 FROM forgotten WHERE (camera IS NULL OR camera = :camera) "
                "AND until >= :start_time AND since <= :end_time",
                {"camera": camera, "start_time": start_time, "end_time": end_time},
            ).fetchone()
        return row is not None

    def delete_expired_tombstones(self) -> None:
        """Delete the tombstones that are too old to overlap an unsaved track."""
        with self._database.open_transaction() as connection:
            connection.execute(
                "DELETE FROM forgotten WHERE done < ?", [time.time() - _TOMBSTONE_SECONDS]
            )
