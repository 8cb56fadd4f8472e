"""Slots: the crop groups that may enter a generation, listed without regard to their content."""

from typing import NamedTuple

from fedmask.storage.database import Repository
from fedmask_client.storage.review import ReviewState
from fedmask_client.storage.splits import DataSplit

MAX_TRACKS_PER_CAMERA_MINUTE = 4
"""Limits the unlabeled tracks that one person produces by staying in view."""

# "Not a face" is a label value, so such a track has a slot. The evaluation split needs labels.
_SLOTS_QUERY = """
    SELECT digest, scoring, review != :pending AS is_labeled,
        iif(review = :pending, 0, (SELECT count(*) FROM crops WHERE sighting = ranked.id))
    FROM (
        SELECT id, digest, scoring, review, row_number()
            OVER (PARTITION BY camera, CAST(began / 60 AS INTEGER), scoring ORDER BY id) AS ordinal
        FROM sightings WHERE :last_id IS NULL OR id <= :last_id
    ) AS ranked
    WHERE is_labeled OR (NOT scoring AND ordinal <= :max_ordinal)
    ORDER BY is_labeled DESC, id DESC
"""


class Slot(NamedTuple):
    """A crop group's public metadata. Of its content, that includes only the number of crops.

    A track has one slot while it is unlabeled, and another once it is labeled.
    """

    digest: bytes
    split: DataSplit
    is_labeled: bool
    labeled_face_count: int


class SlotRepository(Repository):
    """The slots of the `sightings` table. Nothing here needs the store key."""

    def list_slots(self, last_group_id: int | None = None) -> list[Slot]:
        """Return the slots of the groups up to `last_group_id`: labeled first, then newest."""
        parameters = {
            "pending": ReviewState.PENDING,
            "last_id": last_group_id,
            "max_ordinal": MAX_TRACKS_PER_CAMERA_MINUTE,
        }
        with self._database.open_snapshot() as connection:
            rows = connection.execute(_SLOTS_QUERY, parameters).fetchall()
        return [
            Slot(
                digest,
                DataSplit.EVALUATION if scoring else DataSplit.TRAINING,
                bool(is_labeled),
                count,
            )
            for digest, scoring, is_labeled, count in rows
        ]

    def count_reviewed_groups(self) -> int:
        """Return the number of groups that have a label, including "not a face"."""
        with self._database.open_snapshot() as connection:
            query = "SELECT count(*) FROM sightings WHERE review > ?"
            return int(connection.execute(query, [ReviewState.PENDING]).fetchone()[0])
