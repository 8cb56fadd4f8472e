"""The `label_conflicts` table: the cameras or imported images whose labels appear to be wrong."""

from collections.abc import Sequence
from typing import NamedTuple

from fedmask.storage.database import Repository


class LabelConflict(NamedTuple):
    """A source whose labels contradict most of the shipped classifier's confident predictions.

    Attributes:
        camera: The source; None for the images from `add-data`.
        contradicted_count: The faces whose label differs from a confident prediction.
        confident_count: The labeled faces that have a confident prediction.
    """

    camera: str | None
    contradicted_count: int
    confident_count: int

    @property
    def message(self) -> str:
        """The warning for the administrator, with its remedy."""
        if self.camera is None:
            source = "from add-data"
            remedy = "check its class names and --map, and add it again"
        else:
            source = f"of the camera {self.camera}"
            remedy = "correct them in the dashboard's Labels tab"
        return (
            f"The labels {source} contradict {self.contradicted_count} of {self.confident_count} "
            f"confident predictions, so no tuned model goes live. If classes are swapped, {remedy}."
        )


class LabelConflictRepository(Repository):
    """The result of the latest label check."""

    def list_conflicts(self) -> list[LabelConflict]:
        """Return the conflicts of the sources that still have crops."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute(
                "SELECT camera, contradicted, confident FROM label_conflicts WHERE EXISTS "
                "(SELECT 1 FROM sightings WHERE sightings.camera IS label_conflicts.camera)"
            )
            return [LabelConflict(*row) for row in rows]

    def set_conflicts(self, conflicts: Sequence[LabelConflict]) -> None:
        """Replace all conflicts."""
        with self._database.open_transaction() as connection:
            connection.execute("DELETE FROM label_conflicts")
            connection.executemany("INSERT INTO label_conflicts VALUES (?, ?, ?)", conflicts)
