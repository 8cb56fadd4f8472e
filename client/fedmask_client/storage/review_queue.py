"""The tracks that review shows, with their labels and decrypted crops."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from fedmask.vision.labels import Label
from fedmask_client.storage.encrypted_crops import CROP_COLUMNS, EncryptedCropRepository
from fedmask_client.storage.review import ReviewLabel, ReviewState

UNCERTAINTY = "coalesce(reranked_usefulness, usefulness)"
"""The queue's sort key in `sightings`. Two indexes have this expression."""

_TRACKS_QUERY = """
    SELECT sightings.id, camera, began, coalesce(reranked_guess, guess) AS guess, label, user,
        revision, EXISTS (SELECT 1 FROM rate_sample WHERE track = sightings.id) AS is_sampled
    FROM json_each(?) AS requested CROSS JOIN sightings ON sightings.id = requested.value
    LEFT JOIN label_changes ON track = sightings.id AND is_current = 1 AND label IS NOT NULL
    WHERE camera IS NOT NULL ORDER BY requested.key
"""


@dataclass(frozen=True, kw_only=True)
class ReviewTrack:
    """A camera's track. `start_time` is in Unix time.

    Attributes:
        is_sampled: Whether it is in the random sample that corrects the mask rate.
        label: None if it is pending, and then `user_name` and `revision` are None too.
        user_name: Who set `label`, if that was recorded.
        crops: Its crops as PNG, if they were requested.
    """

    id: int
    camera: str
    start_time: float
    predicted_label: Label
    is_sampled: bool
    label: ReviewLabel | None
    user_name: str | None
    revision: int | None
    crops: list[bytes] = field(default_factory=list)


class ReviewQueue(EncryptedCropRepository):
    """The queries of review that need the store key."""

    def list_pending_tracks(
        self, max_count: int, excluded_ids: Collection[int] = ()
    ) -> list[ReviewTrack]:
        """Return up to `max_count` tracks of the review queue, most uncertain first."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute(
                "SELECT id FROM sightings WHERE review = ? "  # noqa: S608 - a constant
                "AND id NOT IN (SELECT value FROM json_each(?)) "
                f"ORDER BY {UNCERTAINTY} DESC LIMIT ?",
                [ReviewState.PENDING, json.dumps(list(excluded_ids)), max_count],
            ).fetchall()
        return self.load_tracks([row["id"] for row in rows])

    def has_track(self, digest: bytes) -> bool:
        """Return whether a camera's track with `digest` is stored."""
        with self._database.open_snapshot() as connection:
            query = "SELECT 1 FROM sightings WHERE digest = ? AND camera IS NOT NULL"
            return connection.execute(query, [digest]).fetchone() is not None

    def list_tracks(self, track_ids: Sequence[int]) -> list[ReviewTrack]:
        """Return those of the tracks that still exist, in the given order and without crops."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute(_TRACKS_QUERY, [json.dumps(track_ids)]).fetchall()
        return [
            ReviewTrack(
                id=row["id"],
                camera=row["camera"],
                start_time=row["began"],
                predicted_label=Label(row["guess"]),
                is_sampled=bool(row["is_sampled"]),
                label=ReviewLabel(row["label"]) if row["label"] else None,
                user_name=row["user"],
                revision=row["revision"],
            )
            for row in rows
        ]

    def load_tracks(self, track_ids: Sequence[int]) -> list[ReviewTrack]:
        """Return those of the tracks that have an intact crop, in the given order."""
        with self._database.open_snapshot() as connection:
            tracks = {track.id: track for track in self.list_tracks(track_ids)}
            rows = connection.execute(
                f"SELECT sighting, {CROP_COLUMNS} "  # noqa: S608 - a constant
                "FROM sightings JOIN crops ON sighting = sightings.id "
                "WHERE sighting IN (SELECT value FROM json_each(?)) ORDER BY crops.id",
                [json.dumps(list(tracks))],
            ).fetchall()
        for row in rows:
            if png := self._decrypt_crop(row):
                tracks[row["sighting"]].crops.append(png)
        return [track for track in tracks.values() if track.crops]
