"""The `pending_erasures` table: the `forget` commands that have started, and have not finished."""

import time
from typing import NamedTuple

from fedmask.storage.database import Repository

_SECONDS_PER_MINUTE = 60


class PendingErasure(NamedTuple):
    """What a `forget` erases, and when it started, in Unix times. `camera=None` is all sources."""

    id: int
    camera: str | None
    since: float
    until: float
    start_time: float


class PendingErasureRepository(Repository):
    """The record from which an interrupted erasure is finished."""

    def add_erasure(self, camera: str | None, since: float, until: float) -> None:
        """Record an erasure. It ends after the latest stored data, so it spares what follows."""
        now = time.time()
        with self._database.open_transaction() as connection:
            # A clock that has been set back leaves data in the future.
            latest_start_time, latest_minute = connection.execute(
                "SELECT (SELECT max(began) FROM (SELECT began FROM sightings "
                "UNION ALL SELECT began FROM quarantine)), (SELECT max(minute) FROM counts)"
            ).fetchone()
            latest_time = max(latest_start_time or 0, _SECONDS_PER_MINUTE * (latest_minute or 0))
            end_time = now if latest_time < now else latest_time + 1
            connection.execute(
                "INSERT INTO pending_erasures (camera, since, until, start_time) "
                "VALUES (?, ?, ?, ?)",
                [camera, since, min(until, end_time), now],
            )

    def list_erasures(self) -> list[PendingErasure]:
        """Return the unfinished erasures, oldest first."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute("SELECT * FROM pending_erasures ORDER BY id")
            return [PendingErasure(*row) for row in rows]

    def delete_erasure(self, erasure: PendingErasure) -> None:
        """Record that `erasure` has finished."""
        with self._database.open_transaction() as connection:
            connection.execute("DELETE FROM pending_erasures WHERE id = ?", [erasure.id])
