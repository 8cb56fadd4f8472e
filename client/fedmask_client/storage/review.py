"""Review: assigning labels to tracks, and counting them. Nothing here needs the store key."""

import sqlite3
import time
from collections.abc import Mapping
from enum import IntEnum, StrEnum

from fedmask.common.users import OWNER
from fedmask.storage.database import Database, Repository
from fedmask.vision.labels import Label
from fedmask_client.storage.rate_sample import RateSampleRepository
from fedmask_client.storage.revisions import RevisionRepository
from fedmask_client.storage.splits import DataSplit


class ReviewState(IntEnum):
    """The stored state of a crop group. `NOT_A_FACE` also covers `ReviewLabel.UNCLEAR`."""

    PENDING = 0
    LABELED = 1
    NOT_A_FACE = 2


class ReviewLabel(StrEnum):
    """A reviewer's answer for one track. The last two are never trained on."""

    NO_MASK = "no_mask"
    MASK = "mask"
    INCORRECT = "incorrect"
    NOT_A_FACE = "not_a_face"
    UNCLEAR = "unclear"


class ReviewRepository(Repository):
    """The review states and labels in the `sightings`, `crops` and `label_changes` tables.

    A label's revision identifies the change that set it. A pending track's revision is None.
    """

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._revisions = RevisionRepository(database)
        self._rate_sample = RateSampleRepository(database)

    def set_labels(
        self,
        review_labels: Mapping[int, ReviewLabel | None],
        user_name: str = OWNER.name,
        expected_revisions: Mapping[int, int | None] | None = None,
    ) -> dict[int, int]:
        """Label tracks by ID, in one transaction. None returns a track to the review queue.

        It skips erased tracks, images from `add-data`, tracks that have the label already, and
        tracks whose revision differs from their entry in `expected_revisions`.

        Returns:
            The revision of each stored change, by track ID.
        """
        new_revisions = {}
        with self._database.open_transaction() as connection:
            for track_id, review_label in review_labels.items():
                current = connection.execute(
                    "SELECT label, iif(label IS NULL, NULL, revision) AS revision FROM sightings "
                    "LEFT JOIN label_changes ON track = id AND is_current = 1 "
                    "WHERE id = ? AND camera IS NOT NULL",
                    [track_id],
                ).fetchone()
                if current is None or current["label"] == review_label:
                    continue
                if expected_revisions and expected_revisions[track_id] != current["revision"]:
                    continue
                connection.execute(
                    "UPDATE label_changes SET is_current = 0 WHERE track = ?", [track_id]
                )
                (new_revisions[track_id],) = connection.execute(
                    "INSERT INTO label_changes (track, label, user, time, is_current) "
                    "VALUES (?, ?, ?, ?, 1) RETURNING revision",
                    [track_id, review_label, user_name, time.time()],
                ).fetchone()
                self._apply_label(connection, track_id, review_label)
        return new_revisions

    def undo_changes(self, revisions: Mapping[int, int], user_name: str) -> list[int]:
        """Revert a result of the user's `set_labels`, except for the tracks that changed since.

        Returns:
            The IDs of the reverted tracks.
        """
        track_ids = []
        with self._database.open_transaction() as connection:
            for track_id, revision in revisions.items():
                deleted_changes = connection.execute(
                    "DELETE FROM label_changes "
                    "WHERE revision = ? AND track = ? AND user = ? AND is_current",
                    [revision, track_id, user_name],
                )
                if not deleted_changes.rowcount:
                    continue
                previous = connection.execute(
                    "UPDATE label_changes SET is_current = 1 WHERE revision = "
                    "(SELECT max(revision) FROM label_changes WHERE track = ?) RETURNING label",
                    [track_id],
                ).fetchone()
                label = ReviewLabel(previous["label"]) if previous and previous["label"] else None
                self._apply_label(connection, track_id, label)
                track_ids.append(track_id)
        return track_ids

    def count_pending_tracks(self) -> int:
        """Return the length of the review queue."""
        with self._database.open_snapshot() as connection:
            query = "SELECT count(*) FROM sightings WHERE review = ?"
            return int(connection.execute(query, [ReviewState.PENDING]).fetchone()[0])

    def count_labeled_faces(self) -> dict[str, dict[str, int]]:
        """Count the labeled crops, by `DataSplit` value and then by `Label` name."""
        with self._database.open_snapshot() as connection:
            # The subquery makes SQLite visit both tables in ID order, which halves the time.
            rows = connection.execute(
                "SELECT scoring, label, count(*) FROM sightings "
                "CROSS JOIN crops ON sighting = sightings.id "
                "WHERE sightings.id IN (SELECT id FROM sightings WHERE review = ?) "
                "GROUP BY scoring, label",
                [ReviewState.LABELED],
            ).fetchall()
        counts = {split.value: {label.name: 0 for label in Label} for split in DataSplit}
        for is_evaluation, label, face_count in rows:
            split = DataSplit.EVALUATION if is_evaluation else DataSplit.TRAINING
            counts[split][Label(label).name] = face_count
        return counts

    def _apply_label(
        self, connection: sqlite3.Connection, track_id: int, review_label: ReviewLabel | None
    ) -> None:
        """Make `review_label` take effect on training and on the mask rate."""
        state, label = _get_state_and_label(review_label)
        connection.execute("UPDATE sightings SET review = ? WHERE id = ?", [state, track_id])
        updated_crops = connection.execute(
            "UPDATE crops SET label = :label WHERE sighting = :id AND label IS NOT :label",
            {"label": label, "id": track_id},
        )
        if updated_crops.rowcount:
            self._revisions.mark_labels_changed(has_new_labels=label is not None)
        self._revisions.set_labeling(is_active=True)
        self._rate_sample.record_label(track_id, review_label)


def _get_state_and_label(review_label: ReviewLabel | None) -> tuple[ReviewState, Label | None]:
    if review_label is None:
        return ReviewState.PENDING, None
    if review_label in (ReviewLabel.NOT_A_FACE, ReviewLabel.UNCLEAR):
        return ReviewState.NOT_A_FACE, None
    return ReviewState.LABELED, Label[review_label]
