"""The `rate_sample` table: a random sample of tracks, whose labels correct the mask rate.

Each track gets a random key when it is stored, and tracks are drawn in ascending order of their
keys. Tracks that are already labeled are drawn too, because review labels hard cases first and
the remaining ones are not representative. Nothing here needs the store key.
"""

import sqlite3
import time
from typing import NamedTuple

from fedmask.storage.database import Database, Repository
from fedmask_client.storage.counts import CountColumn, CountRepository, to_minute

NOT_A_FACE = "not_a_face"

_MAX_DRAWS_PER_CALL = 5000

# Retention deletes the oldest pending tracks long before the labeled ones. The sampling frame
# therefore starts after the last deleted ID that precedes every pending track.
_FRAME_START_QUERY = """
    SELECT id, began FROM sightings AS track
    WHERE id <= coalesce(
        (SELECT min(id) FROM sightings WHERE counted_class IS NOT NULL AND rate_label IS NULL),
        (SELECT max(id) FROM sightings)
    ) AND NOT EXISTS (SELECT 1 FROM sightings WHERE id = track.id - 1)
    ORDER BY id DESC LIMIT 1
"""

# Review presents the sample in order. An unlabeled track before the last one that review has
# labeled was skipped. From the next unlabeled one on, the sample has not been reached.
_FIRST_UNREACHED_POSITION = """coalesce(
    (
        SELECT min(position) FROM rate_sample WHERE label IS NULL AND position > (
            SELECT coalesce(max(position), 0) FROM rate_sample
            WHERE was_pending AND label IS NOT NULL
        )
    ),
    (SELECT max(position) + 1 FROM rate_sample)
)"""


class SampledTrack(NamedTuple):
    """A track of the random sample. Times are in minutes since the Unix epoch.

    Attributes:
        minute: When it was counted.
        camera: The camera's name.
        model: Identifies the classifier that counted it, and the camera's counting settings.
        counted_class: The class that it was counted in.
        label: A `ReviewLabel` value; None if it was skipped.
        frame_start: When the oldest track was counted that could have been drawn in its place.
        drawn_minute: When it was drawn.
    """

    minute: int
    camera: str
    model: str
    counted_class: CountColumn
    label: str | None
    frame_start: int
    drawn_minute: int


class RateSampleRepository(Repository):
    """Draws the random sample, and applies review labels to it and to the counts."""

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._counts = CountRepository(database)

    def draw_tracks(self, track_count: int, *, now: float | None = None) -> list[int]:
        """Return the IDs of the sample's first `track_count` pending tracks, drawing as needed.

        The caller must present them in this order, and unfiltered. `now` is a Unix time.
        """
        with self._database.open_transaction() as connection:
            connection.execute(
                f"DELETE FROM rate_sample WHERE position >= {_FIRST_UNREACHED_POSITION} "  # noqa: S608
                "AND label IS NULL AND NOT EXISTS (SELECT 1 FROM sightings WHERE id = track)"
            )
            rows = connection.execute(
                "SELECT track FROM rate_sample CROSS JOIN sightings ON id = track "
                "WHERE label IS NULL ORDER BY position LIMIT ?",
                [track_count],
            )
            track_ids = [row["track"] for row in rows]
            if missing_count := track_count - len(track_ids):
                drawn_minute = to_minute(time.time() if now is None else now)
                track_ids += _extend_sample(connection, missing_count, drawn_minute)
        return track_ids

    def record_label(self, track_id: int, label: str | None) -> None:
        """Apply a track's new `ReviewLabel` value; None if it is pending again. Idempotent.

        A track is subtracted from the counts for as long as its label is `not_a_face`.
        """
        with self._database.open_transaction() as connection:
            track = connection.execute(
                "SELECT camera, began, counted_class, counted_model, rate_label FROM sightings "
                "WHERE id = ? AND counted_class IS NOT NULL",
                [track_id],
            ).fetchone()
            if track is None:
                return
            if (label == NOT_A_FACE) != (track["rate_label"] == NOT_A_FACE):
                self._counts.adjust_non_faces(
                    track["camera"],
                    track["began"],
                    track["counted_class"],
                    model=track["counted_model"],
                    is_non_face=label == NOT_A_FACE,
                )
            arguments = [label, track_id]
            connection.execute("UPDATE sightings SET rate_label = ? WHERE id = ?", arguments)
            connection.execute("UPDATE rate_sample SET label = ? WHERE track = ?", arguments)

    def list_sample(self, minutes: range, camera: str | None = None) -> list[SampledTrack]:
        """Return the labeled and skipped tracks that were counted in `minutes`, oldest first."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute(
                f"""
                SELECT {", ".join(SampledTrack._fields)} FROM rate_sample
                WHERE minute >= :start AND minute < :stop AND (:camera IS NULL OR camera = :camera)
                    AND position < {_FIRST_UNREACHED_POSITION}
                ORDER BY minute
                """,  # noqa: S608 - only constants are interpolated
                {"start": minutes.start, "stop": minutes.stop, "camera": camera},
            )
            return [SampledTrack(*row) for row in rows]


def _extend_sample(
    connection: sqlite3.Connection, pending_count: int, drawn_minute: int
) -> list[int]:
    """Draw tracks until `pending_count` of them are pending, and return the IDs of those."""
    first_track = connection.execute(_FRAME_START_QUERY).fetchone()
    if first_track is None:
        return []
    pending_ids: list[int] = []
    drawn_rows = []
    candidates = connection.execute(
        "SELECT id, camera, counted_model, began, ended, counted_class, rate_label "
        "FROM sightings INDEXED BY sightings_to_sample WHERE sample_key IS NOT NULL AND id >= ? "
        "ORDER BY sample_key LIMIT ?",
        [first_track["id"], _MAX_DRAWS_PER_CALL],
    )
    for track in candidates:
        drawn_rows.append(
            dict(track)
            | {
                "minute": to_minute(track["began"]),
                "frame_start": to_minute(first_track["began"]),
                "drawn_minute": drawn_minute,
            }
        )
        if track["rate_label"] is None:
            pending_ids.append(track["id"])
        if len(pending_ids) == pending_count:
            break
    candidates.close()
    connection.executemany(
        "INSERT INTO rate_sample VALUES (NULL, :id, :camera, :counted_model, :minute, :ended, "
        ":counted_class, :rate_label, :rate_label IS NULL, :frame_start, :drawn_minute)",
        drawn_rows,
    )
    connection.executemany("UPDATE sightings SET sample_key = NULL WHERE id = :id", drawn_rows)
    return pending_ids
