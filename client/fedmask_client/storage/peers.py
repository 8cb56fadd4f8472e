"""The `peers` and `peer_rotations` tables: the key fingerprints of the other sites."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from fedmask.storage.database import Repository


class PeerRepository(Repository):
    """The fingerprint with which each peer first appeared in a cohort, or its signed successor."""

    def get_fingerprints(self) -> dict[str, str]:
        """Map each pinned peer's name to its fingerprint, sorted by name."""
        with self._database.open_snapshot() as connection:
            return dict(connection.execute("SELECT name, fingerprint FROM peers ORDER BY name"))

    def pin_fingerprints(self, fingerprints: Mapping[str, str]) -> None:
        """Store the fingerprints of new peers. This never replaces a pinned fingerprint."""
        with self._database.open_transaction() as connection:
            connection.executemany(
                "INSERT OR IGNORE INTO peers VALUES (?, ?)", fingerprints.items()
            )

    def delete_pins(self) -> None:
        """Delete all pins, because another federation may use the same names."""
        with self._database.open_transaction() as connection:
            connection.execute("DELETE FROM peers")

    def get_successors(self) -> dict[str, str]:
        """Map the fingerprint of each key that a peer has replaced to that of the next key."""
        with self._database.open_snapshot() as connection:
            query = "SELECT previous_fingerprint, fingerprint FROM peer_rotations"
            return dict(connection.execute(query))

    def add_rotations(self, fingerprints: Sequence[str]) -> None:
        """Store a peer's verified successive `fingerprints`, and move its pin to the last."""
        with self._database.open_transaction() as connection:
            for pair in pairwise(fingerprints):
                connection.execute("INSERT OR IGNORE INTO peer_rotations VALUES (?, ?)", pair)
                connection.execute(
                    "UPDATE peers SET fingerprint = ? WHERE fingerprint = ?", pair[::-1]
                )
