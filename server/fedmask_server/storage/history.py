"""The `history`, `checkpoints` and `missing_versions` tables: the state of a restore."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from fedmask.common.schema import parse_as, to_json
from fedmask.federation.checkpoint import Checkpoint
from fedmask.storage.database import Database, Repository
from fedmask_server.storage.audit_log import AuditEventKind, AuditLog
from fedmask_server.storage.rounds import RoundRepository


@dataclass(frozen=True)
class RestoreHold:
    """Since when, in UTC, and why rounds and publishing wait for the roster's confirmation."""

    time: str
    detail: str


class VersionDigest(NamedTuple):
    """A published version, and the digest of its tensors."""

    version: int
    weights_sha256: str


class HistoryRepository(Repository):
    """The checkpoints, the hold after a restore, and the versions that sites may still have."""

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._audit_log = AuditLog(database)
        self._rounds = RoundRepository(database)

    def get_checkpoint(self) -> Checkpoint | None:
        """Return the latest checkpoint that this directory has issued."""
        with self._database.open_snapshot() as connection:
            text = connection.execute("SELECT checkpoint FROM history").fetchone()[0]
        return parse_as(Checkpoint, text, self._database.path) if text else None

    def set_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Replace the latest checkpoint."""
        with self._database.open_transaction() as connection:
            connection.execute("UPDATE history SET checkpoint = ?", [to_json(checkpoint)])

    def add_checkpoint_id(self, checkpoint_id: str) -> None:
        """Record that this directory has everything that the checkpoint describes."""
        with self._database.open_transaction() as connection:
            connection.execute("INSERT INTO checkpoints VALUES (?)", [checkpoint_id])

    def has_checkpoint_id(self, checkpoint_id: str) -> bool:
        """Return whether this directory has issued or merged the checkpoint."""
        with self._database.open_snapshot() as connection:
            query = "SELECT 1 FROM checkpoints WHERE id = ?"
            return connection.execute(query, [checkpoint_id]).fetchone() is not None

    def get_confirmation_count(self) -> int:
        """Return how often the operator has confirmed the roster."""
        with self._database.open_snapshot() as connection:
            return int(connection.execute("SELECT confirmation_count FROM history").fetchone()[0])

    def raise_confirmation_count(self, min_count: int) -> None:
        """Account for confirmations that a restore has lost."""
        with self._database.open_transaction() as connection:
            query = "UPDATE history SET confirmation_count = max(confirmation_count, ?)"
            connection.execute(query, [min_count])

    def get_hold(self) -> RestoreHold | None:
        """Return the hold, unless the roster needs no confirmation."""
        with self._database.open_snapshot() as connection:
            row = connection.execute("SELECT hold_time, hold_detail FROM history").fetchone()
        return RestoreHold(*row) if row["hold_time"] else None

    def start_hold(self, detail: str) -> None:
        """Stop rounds and publishing until `confirm_roster`. A round under way is dropped."""
        with self._database.open_transaction() as connection:
            query = "UPDATE history SET hold_time = CURRENT_TIMESTAMP, hold_detail = ?"
            connection.execute(query, [detail])
            self._audit_log.add_event(AuditEventKind.RESTORE, detail)
            self.increment_generation()

    def confirm_roster(self) -> bool:
        """End the hold, and return whether there was one."""
        with self._database.open_transaction() as connection:
            if self.get_hold() is None:
                return False
            connection.execute(
                "UPDATE history SET hold_time = NULL, hold_detail = NULL, "
                "confirmation_count = confirmation_count + 1"
            )
            self._audit_log.add_event(AuditEventKind.CONFIRM, "the roster, after a restore")
            self.increment_generation()
        return True

    def increment_generation(self) -> None:
        """Make a running server drop its round, and load its state again."""
        with self._database.open_transaction():
            head = self._rounds.get_head()
            self._rounds.set_head(head._replace(generation=head.generation + 1))

    def list_missing_versions(self) -> list[VersionDigest]:
        """Return the lost versions that are newer than the head, in ascending order."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute("SELECT * FROM missing_versions ORDER BY number")
            return [VersionDigest._make(row) for row in rows]

    def set_missing_versions(self, versions: Iterable[VersionDigest]) -> None:
        """Replace the versions that the server asks its sites for."""
        with self._database.open_transaction() as connection:
            connection.execute("DELETE FROM missing_versions")
            connection.executemany("REPLACE INTO missing_versions VALUES (?, ?)", versions)
