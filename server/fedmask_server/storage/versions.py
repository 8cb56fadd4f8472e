"""The `versions` and `rollbacks` tables: which models are stored, and which were abandoned."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple, Self

from fedmask.storage.database import Repository

STARTING_VERSION = 0


class VersionRecord(NamedTuple):
    """A stored model. The last three fields are None if it was stored before they existed.

    Attributes:
        number: The round that made it.
        is_published: False for a candidate that the sites were never sent for inference.
        weights_sha256: The digest of its tensors, without the file's metadata.
        model_sha256: The digest of its model file.
        strategy_sha256: The digest of its strategy state's file.
        stored_time: A Unix time.
    """

    number: int
    is_published: bool
    weights_sha256: str
    model_sha256: str | None
    strategy_sha256: str | None
    stored_time: float | None


class Rollback(NamedTuple):
    """A return to `version` when `last_round` was the latest round."""

    id: str
    last_round: int
    version: int

    @classmethod
    def create(cls, *, last_round: int, version: int) -> Self:
        """Return a rollback with a random `id`, which identifies it in every checkpoint."""
        return cls(secrets.token_hex(8), last_round, version)


def compute_abandoned_rounds(rollbacks: Sequence[Rollback]) -> list[tuple[int, int]]:
    """Return the inclusive ranges of rounds that are no ancestors of the head, in ascending order.

    A rollback to an abandoned version makes that version and its ancestors valid again.
    """
    ranges = []
    ancestor = None
    for rollback in reversed(rollbacks):
        if ancestor is None or rollback.last_round < ancestor:
            ancestor = rollback.version
            if ancestor < rollback.last_round:
                ranges.append((ancestor + 1, rollback.last_round))
    return ranges[::-1]


class VersionRepository(Repository):
    """The rows that describe the files in `models/` and `velocity/`, and the rollbacks."""

    def save_record(self, record: VersionRecord) -> None:
        """Add or replace the row of files that are already durable."""
        with self._database.open_transaction() as connection:
            connection.execute("REPLACE INTO versions VALUES (?, ?, ?, ?, ?, ?)", record)

    def delete_record(self, number: int) -> None:
        """Delete the row of a model whose files have been deleted."""
        with self._database.open_transaction() as connection:
            connection.execute("DELETE FROM versions WHERE number = ?", [number])

    def find_record(self, number: int) -> VersionRecord | None:
        """Return the stored model of round `number`, if there is one."""
        with self._database.open_snapshot() as connection:
            query = "SELECT * FROM versions WHERE number = ?"
            row = connection.execute(query, [number]).fetchone()
        return VersionRecord._make(row) if row else None

    def list_records(self) -> list[VersionRecord]:
        """Return all stored models, in ascending order."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute("SELECT * FROM versions ORDER BY number")
            return [VersionRecord._make(row) for row in rows]

    def list_versions(self) -> list[int]:
        """Return the published versions that are still stored, in ascending order."""
        return [record.number for record in self.list_records() if record.is_published]

    def add_rollback(self, rollback: Rollback) -> None:
        """Append a rollback."""
        with self._database.open_transaction() as connection:
            connection.execute("INSERT INTO rollbacks VALUES (NULL, ?, ?, ?)", rollback)

    def list_rollbacks(self) -> list[Rollback]:
        """Return all rollbacks, oldest first."""
        with self._database.open_snapshot() as connection:
            query = "SELECT id, last_round, version FROM rollbacks ORDER BY position"
            return [Rollback._make(row) for row in connection.execute(query)]

    def list_abandoned_rounds(self) -> list[tuple[int, int]]:
        """Return the inclusive ranges of rounds that rollbacks have abandoned."""
        return compute_abandoned_rounds(self.list_rollbacks())
