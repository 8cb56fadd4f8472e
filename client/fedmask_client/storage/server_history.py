"""The `server_history` table: the server's latest checkpoint, and the version accepted from it."""

from typing import NamedTuple

from fedmask.common.schema import parse_as, to_json
from fedmask.federation.checkpoint import Checkpoint
from fedmask.storage.database import Repository


class ServerHistory(NamedTuple):
    """What the site has seen of one server. Each field is None until that server has sent it."""

    checkpoint: Checkpoint | None = None
    model_version: int | None = None

    @property
    def abandoned_rounds(self) -> list[tuple[int, int]]:
        """The inclusive ranges of the versions that the operator has rolled back."""
        return self.checkpoint.abandoned_rounds if self.checkpoint else []


class ServerHistoryRepository(Repository):
    """The history of one server. That of a server which the site has left does not count."""

    def get_history(self, server_id: str) -> ServerHistory:
        """Return what the server `server_id` has sent."""
        with self._database.open_snapshot() as connection:
            row = connection.execute(
                "SELECT checkpoint, model_version FROM server_history WHERE server_id = ?",
                [server_id],
            ).fetchone()
        text, model_version = row or (None, None)
        checkpoint = parse_as(Checkpoint, text, self._database.path) if text else None
        return ServerHistory(checkpoint, model_version)

    def set_history(self, server_id: str, history: ServerHistory) -> None:
        """Replace the stored history, also if it is another server's."""
        text = to_json(history.checkpoint) if history.checkpoint else None
        with self._database.open_transaction() as connection:
            connection.execute("DELETE FROM server_history")
            connection.execute(
                "INSERT INTO server_history VALUES (?, ?, ?)",
                [server_id, text, history.model_version],
            )

    def list_abandoned_rounds(self) -> list[tuple[int, int]]:
        """Return the versions that the server which last sent a checkpoint has rolled back."""
        with self._database.open_snapshot() as connection:
            row = connection.execute("SELECT server_id FROM server_history").fetchone()
            return self.get_history(row[0]).abandoned_rounds if row else []
