"""The `reference_faces` table. It needs no NumPy, so that `status` starts quickly."""

from collections.abc import Iterable
from typing import NamedTuple

from fedmask.common.hashing import compute_sha256
from fedmask.storage.database import Repository


class StoredFace(NamedTuple):
    """A crop as PNG, and its label."""

    png: bytes
    label: int


class ReferenceFaceRepository(Repository):
    """The labeled faces that the operator has added."""

    def add_faces(self, faces: Iterable[StoredFace]) -> None:
        """Store `faces`. A crop that is already stored gets the new label."""
        with self._database.open_transaction() as connection:
            connection.executemany(
                "INSERT OR REPLACE INTO reference_faces (digest, label, png) VALUES (?, ?, ?)",
                [(compute_sha256(face.png), face.label, face.png) for face in faces],
            )

    def delete_faces(self) -> None:
        """Delete all faces."""
        with self._database.open_transaction() as connection:
            connection.execute("DELETE FROM reference_faces")

    def count_faces(self) -> int:
        """Return the number of faces."""
        with self._database.open_snapshot() as connection:
            return int(connection.execute("SELECT count(*) FROM reference_faces").fetchone()[0])

    def get_revision(self) -> int | None:
        """Return a number that each addition increases, or None if there are no faces."""
        with self._database.open_snapshot() as connection:
            revision: int | None = connection.execute(
                "SELECT max(id) FROM reference_faces"
            ).fetchone()[0]
        return revision

    def list_faces(self, limit: int) -> list[StoredFace]:
        """Return a fixed pseudorandom sample of `limit` faces, or all if there are fewer."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute(
                "SELECT png, label FROM reference_faces ORDER BY digest LIMIT ?", [limit]
            )
            return [StoredFace._make(row) for row in rows]
