"""The server's `activity` table, which also records why the server waits, and a pause."""

from typing import override

from fedmask.storage.activity import ActivityRepository
from fedmask_server.federation.monitor import WaitCause, WaitReason


class ServerActivityRepository(ActivityRepository):
    """Lets another process tell why the server waits, without parsing the description."""

    @override
    def set_description(self, description: str) -> None:
        with self._database.open_transaction() as connection:
            connection.execute("UPDATE activity SET text = ?, wait_cause = NULL", [description])

    def get_wait_reason(self) -> WaitReason | None:
        """Return why the server waits, or None if it last reported another activity."""
        with self._database.open_snapshot() as connection:
            cause, detail = connection.execute("SELECT wait_cause, text FROM activity").fetchone()
        return None if cause is None else WaitReason(WaitCause(cause), detail)

    def set_wait_reason(self, reason: WaitReason) -> None:
        """Record that the server waits. `reason.detail` becomes the description."""
        with self._database.open_transaction() as connection:
            connection.execute(
                "UPDATE activity SET text = ?, wait_cause = ?", [reason.detail, reason.cause.value]
            )

    def is_paused(self) -> bool:
        """Return whether the operator has paused training."""
        with self._database.open_snapshot() as connection:
            return bool(connection.execute("SELECT paused FROM activity").fetchone()[0])

    def set_paused(self, *, is_paused: bool) -> bool:
        """Pause or resume training, and return whether that is a change."""
        with self._database.open_transaction() as connection:
            query = "UPDATE activity SET paused = :paused WHERE paused != :paused"
            return connection.execute(query, {"paused": is_paused}).rowcount > 0
