"""The `releases` table: how often a `full_model` site has contributed on its current labels."""

from fedmask.storage.database import Repository
from fedmask_client.storage.splits import DataSplit


class ReleaseRepository(Repository):
    """A counter for each split. Nothing that a server sends lowers it."""

    def get_count(self, split: DataSplit) -> int:
        """Return the number of contributions from `split` since the last `reset_counts`."""
        with self._database.open_snapshot() as connection:
            query = "SELECT release_count FROM releases WHERE split = ?"
            row = connection.execute(query, [split]).fetchone()
        return int(row["release_count"]) if row else 0

    def add_release(self, split: DataSplit) -> None:
        """Count one contribution, durably."""
        with self._database.open_transaction() as connection:
            connection.execute(
                "INSERT INTO releases VALUES (?, 1) "
                "ON CONFLICT DO UPDATE SET release_count = release_count + 1",
                [split],
            )

    def reset_counts(self) -> None:
        """Set both counters to 0."""
        with self._database.open_transaction() as connection:
            connection.execute("DELETE FROM releases")
