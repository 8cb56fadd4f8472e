"""The `events` table: the audit log."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import StrEnum, auto

from fedmask.storage.database import Repository

_event_source: ContextVar[str | None] = ContextVar("event_source", default=None)


class AuditEventKind(StrEnum):
    """The operations that the audit log records."""

    START = auto()
    INVITE = auto()
    EXPIRE = auto()
    JOIN = auto()
    ROTATE = auto()
    ROUND = auto()
    REVOKE = auto()
    ROLLBACK = auto()
    REFERENCE = auto()
    PAUSE = auto()
    RESUME = auto()
    BACKUP = auto()
    RESTORE = auto()
    CONFIRM = auto()
    DAMAGE = auto()
    RECOVER = auto()


@dataclass(frozen=True, kw_only=True)
class AuditEvent:
    """One entry.

    Attributes:
        id: It increases with each event.
        time: In UTC, as `YYYY-MM-DD HH:MM:SS`.
        source: The argument of `attribute_events_to`; None for a command or the server itself.
    """

    id: int
    time: str
    kind: AuditEventKind
    detail: str
    source: str | None


@contextmanager
def attribute_events_to(source: str) -> Iterator[None]:
    """Store `source` with each event that this thread or task adds during the block."""
    token = _event_source.set(source)
    try:
        yield
    finally:
        _event_source.reset(token)


class AuditLog(Repository):
    """A log of the operator's actions and the federation's progress. Only round events expire."""

    def add_event(self, kind: AuditEventKind, detail: str) -> None:
        """Append an event. Call it within the transaction of the operation that it records."""
        with self._database.open_transaction() as connection:
            connection.execute(
                "INSERT INTO events (kind, detail, source) VALUES (?, ?, ?)",
                [kind.value, detail, _event_source.get()],
            )

    def list_events(
        self, limit: int, *, before_id: int | None = None, search: str = ""
    ) -> list[AuditEvent]:
        """Return the latest `limit` events, oldest first.

        Args:
            limit: The maximum number of events.
            before_id: If set, only events with a lower `id` are returned.
            search: Text that the time, kind or detail must contain, in any case.
        """
        with self._database.open_snapshot() as connection:
            # SQLite's `lower` handles ASCII only.
            connection.create_function("casefold", 1, str.casefold, deterministic=True)
            rows = connection.execute(
                "SELECT rowid, time, kind, detail, source FROM events WHERE rowid < ? "
                "AND instr(casefold(time || ' ' || kind || ' ' || detail), ?) "
                "ORDER BY rowid DESC LIMIT ?",
                [
                    self.get_last_event_id() + 1 if before_id is None else before_id,
                    search.casefold(),
                    limit,
                ],
            ).fetchall()
        return [
            AuditEvent(id=row_id, time=time, kind=AuditEventKind(kind), detail=text, source=source)
            for row_id, time, kind, text, source in reversed(rows)
        ]

    def get_last_event_id(self) -> int:
        """Return the latest event's `id`, or 0. It changes with every audited operation."""
        with self._database.open_snapshot() as connection:
            return int(connection.execute("SELECT max(rowid) FROM events").fetchone()[0] or 0)

    def delete_round_events(self, *, before: int) -> None:
        """Delete the events of the rounds whose number is less than `before`."""
        with self._database.open_transaction() as connection:
            connection.execute(
                "DELETE FROM events WHERE kind = 'round' AND CAST(detail AS INTEGER) < ?", [before]
            )
