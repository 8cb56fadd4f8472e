"""Searching the `label_changes` table. Nothing here needs the store key."""

from dataclasses import asdict, dataclass

from fedmask.storage.database import Repository
from fedmask_client.storage.review import ReviewLabel

_CURRENT_LABELS = (
    "FROM label_changes CROSS JOIN sightings ON id = track WHERE is_current AND label IS NOT NULL"
)
_MATCHING_LABELS = f"""
    {_CURRENT_LABELS}
    AND (:label IS NULL OR label = :label)
    AND (:user_name IS NULL OR user = :user_name)
    AND (:camera IS NULL OR camera = :camera)
    AND (:since IS NULL OR ended >= :since)
    AND (:until IS NULL OR began < :until)
    AND (NOT :only_disagreements OR label != CASE coalesce(reranked_guess, guess)
        WHEN 0 THEN 'no_mask' WHEN 1 THEN 'mask' ELSE 'incorrect' END)
"""


@dataclass(frozen=True, kw_only=True)
class LabelFilter:
    """Selects labeled tracks. None matches any value.

    Attributes:
        since: With `until`, the range of Unix times in which the person was seen.
        only_disagreements: Whether the label must differ from the model's prediction.
    """

    label: ReviewLabel | None = None
    user_name: str | None = None
    camera: str | None = None
    since: float | None = None
    until: float | None = None
    only_disagreements: bool = False


@dataclass(frozen=True)
class LabelChange:
    """An entry of a track's history. `user` and `time` are None if they were not recorded."""

    label: str | None
    user: str | None
    time: float | None


class LabeledTrackRepository(Repository):
    """The read-only queries of the Labels tab."""

    def find_track_ids(
        self, label_filter: LabelFilter, max_count: int, before_revision: int | None = None
    ) -> list[int]:
        """Return the matching tracks that precede `before_revision`, latest label first."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute(
                f"SELECT id {_MATCHING_LABELS} AND revision < coalesce(:before, 1e19) "
                "ORDER BY revision DESC LIMIT :max_count",
                asdict(label_filter) | {"before": before_revision, "max_count": max_count},
            )
            return [row["id"] for row in rows]

    def count_tracks(self, label_filter: LabelFilter) -> int:
        """Return the number of matching tracks."""
        with self._database.open_snapshot() as connection:
            query = f"SELECT count(*) {_MATCHING_LABELS}"
            return int(connection.execute(query, asdict(label_filter)).fetchone()[0])

    def count_by_user(self) -> dict[str, int]:
        """Count the current labels by user name, including those of removed users."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute(
                "SELECT user, count(*) FROM label_changes "
                "WHERE is_current AND label IS NOT NULL AND user IS NOT NULL GROUP BY user"
            )
            return dict(rows.fetchall())

    def list_cameras(self) -> list[str]:
        """Return the sorted names of the cameras that have a labeled track."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute(f"SELECT DISTINCT camera {_CURRENT_LABELS}")
            return sorted(row["camera"] for row in rows)

    def list_changes(self, track_id: int) -> list[LabelChange]:
        """Return a track's history, latest change first."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute(
                "SELECT label, user, time FROM label_changes WHERE track = ? "
                "ORDER BY revision DESC",
                [track_id],
            )
            return [LabelChange(*row) for row in rows]
