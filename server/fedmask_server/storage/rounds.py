"""The `rounds`, `head` and `attempts` tables: the federation's history and its current position."""

import math
import time
from typing import NamedTuple

from fedmask.common.schema import parse_as, to_json
from fedmask.storage.database import Repository
from fedmask_server.federation.round_record import RoundRecord

_MAX_STORED_ATTEMPTS = 10_000
_NO_LIMIT = -1  # in SQLite's LIMIT clause


class Head(NamedTuple):
    """The current models.

    Attributes:
        version: The round that produced the published model.
        candidate_round: The round that produced the model that training continues from.
        generation: It increases with each rollback, fallback or recovery, and with each change of
            a hold. A round that started in an earlier generation is dropped.
    """

    version: int
    candidate_round: int
    generation: int


class RoundRepository(Repository):
    """The completed rounds, the head, and the latest attempt IDs."""

    def add_round(self, record: RoundRecord) -> None:
        """Store the record of a completed round."""
        with self._database.open_transaction() as connection:
            connection.execute(
                "INSERT INTO rounds VALUES (?, ?, ?)",
                [record.round_number, record.is_published, to_json(record)],
            )

    def list_rounds(
        self, limit: int | None = None, *, before: int | None = None
    ) -> list[RoundRecord]:
        """Return the latest `limit` rounds below the number `before`, or all, oldest first."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute(
                "SELECT record FROM rounds WHERE number < ? ORDER BY number DESC LIMIT ?",
                [math.inf if before is None else before, _NO_LIMIT if limit is None else limit],
            ).fetchall()
        return [parse_as(RoundRecord, row["record"], self._database.path) for row in reversed(rows)]

    def get_last_round(self) -> RoundRecord | None:
        """Return the latest round, or None before the first."""
        return next(iter(self.list_rounds(limit=1)), None)

    def delete_rounds(self, *, before: int) -> None:
        """Delete the records of the rounds below the number `before`."""
        with self._database.open_transaction() as connection:
            connection.execute("DELETE FROM rounds WHERE number < ?", [before])

    def get_last_round_number(self) -> int:
        """Return the latest round's number, or 0 before the first."""
        with self._database.open_snapshot() as connection:
            return int(connection.execute("SELECT max(number) FROM rounds").fetchone()[0] or 0)

    def get_head(self) -> Head:
        """Return the head."""
        with self._database.open_snapshot() as connection:
            row = connection.execute("SELECT version, candidate, generation FROM head").fetchone()
        return Head._make(row)

    def set_head(self, head: Head) -> None:
        """Replace the head."""
        with self._database.open_transaction() as connection:
            connection.execute("UPDATE head SET version = ?, candidate = ?, generation = ?", head)

    def add_attempt(self, attempt_id: str) -> None:
        """Record a new attempt ID, and delete the oldest. A repeated ID raises `StorageError`."""
        with self._database.open_transaction() as connection:
            cursor = connection.execute(
                "INSERT INTO attempts VALUES (?, ?)", [attempt_id, time.time()]
            )
            connection.execute(
                "DELETE FROM attempts WHERE rowid <= ? - ?",
                [cursor.lastrowid, _MAX_STORED_ATTEMPTS],
            )
