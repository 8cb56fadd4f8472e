"""The `events` table: a log of everything that the site has sent."""

from typing import TypedDict

from fedmask.storage.database import Repository

# An idle server repeats its offer for as long as too few sites have new data. The replies of
# one hour share a row for each kind, unless another kind of message is sent in between.
_ADD_TO_REPEATED_REPLY = """
    UPDATE events SET message_count = message_count + 1, bytes = bytes + :bytes
    WHERE kind = :kind AND time >= strftime('%Y-%m-%d %H:00:00') AND rowid > coalesce((
        SELECT rowid FROM events WHERE kind NOT IN ('accepted', 'refused')
        ORDER BY rowid DESC LIMIT 1
    ), 0)
"""


class SentLogEntry(TypedDict):
    """`count` messages of `bytes` in all. `time` is the first's, in UTC: `YYYY-MM-DD HH:MM:SS`."""

    time: str
    kind: str
    bytes: int
    count: int


class SentLogRepository(Repository):
    """The time, kind and size of each message, without its content."""

    def add_entry(self, kind: str, size_bytes: int) -> None:
        """Log a message with the current time."""
        with self._database.open_transaction() as connection:
            message = {"kind": kind, "bytes": size_bytes}
            if not connection.execute(_ADD_TO_REPEATED_REPLY, message).rowcount:
                query = "INSERT INTO events (kind, bytes) VALUES (:kind, :bytes)"
                connection.execute(query, message)

    def list_entries(self, max_count: int) -> list[SentLogEntry]:
        """Return the latest `max_count` entries, oldest first."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute(
                "SELECT time, kind, bytes, message_count FROM events ORDER BY rowid DESC LIMIT ?",
                [max_count],
            ).fetchall()
        return [
            SentLogEntry(time=time, kind=kind, bytes=size_bytes, count=count)
            for time, kind, size_bytes, count in reversed(rows)
        ]
