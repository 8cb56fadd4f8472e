"""The `activity` table: what `run` is doing, and the port of its dashboard."""

from fedmask.storage.database import Repository


class ActivityRepository(Repository):
    """The one row through which `run` informs `status`."""

    def get_description(self) -> str:
        """Return what `run` last reported, as text for the user."""
        with self._database.open_snapshot() as connection:
            return str(connection.execute("SELECT text FROM activity").fetchone()[0])

    def set_description(self, description: str) -> None:
        """Record what `run` is doing."""
        with self._database.open_transaction() as connection:
            connection.execute("UPDATE activity SET text = ?", [description])

    def get_dashboard_port(self) -> int:
        """Return the dashboard's port in the latest run, or 0 before the first."""
        with self._database.open_snapshot() as connection:
            return int(connection.execute("SELECT page_port FROM activity").fetchone()[0])

    def set_dashboard_port(self, port: int) -> None:
        """Record the port on which the dashboard listens."""
        with self._database.open_transaction() as connection:
            connection.execute("UPDATE activity SET page_port = ?", [port])
