"""Storing finished tracks: their counts, and their crops for review."""

import hashlib
import secrets
import sqlite3
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from fedmask import __version__
from fedmask.common.arrays import FloatArray, ImageArray
from fedmask.storage.database import Database
from fedmask.vision.labels import Label
from fedmask_client.storage.counts import CountRepository, get_count_column
from fedmask_client.storage.encrypted_crops import EncryptedCropRepository
from fedmask_client.storage.live_model import SITE_DEFAULT
from fedmask_client.storage.review import ReviewState
from fedmask_client.storage.revisions import RevisionRepository

_TRACK_DIGEST_BYTES = 16
_SAMPLE_KEY_BITS = 63
_MODEL_ID_LENGTH = 12
_SETTINGS_ID_LENGTH = 8
# These settings select what is counted, and so change the error rates and the non-face fraction.
_COUNTING_SETTINGS = (
    *("rotate", "include", "exclude", "line", "direction"),
    *("side", "min_score", "min_face", "min_confidence"),
)


@dataclass(frozen=True)
class TrackResult:
    """The outcome of one track, which counts as one person.

    Attributes:
        start_time: When the face first appeared; in Unix time when it is stored.
        end_time: When it was last detected.
        label: The decided class; None if unsure.
        probabilities: (3,) for no_mask, mask and incorrect.
        crops: The crops to store for review, which may be none.
    """

    start_time: float
    end_time: float
    label: Label | None
    probabilities: FloatArray
    crops: Sequence[ImageArray]


def compute_margin_uncertainty(probabilities: FloatArray) -> FloatArray:
    """Return 1 minus the gap between the two highest probabilities along the last axis.

    It is 1 for a tie and 0 for a certain prediction. Review shows the highest values first.
    """
    ascending = np.sort(probabilities)
    return np.asarray(1 - (ascending[..., -1] - ascending[..., -2]))


class TrackStore(EncryptedCropRepository):
    """Adds tracks to the `counts`, `sightings` and `crops` tables."""

    def __init__(self, database: Database, encryption_key: bytes) -> None:
        super().__init__(database, encryption_key)
        self._counts = CountRepository(database)
        self._revisions = RevisionRepository(database)

    def add_tracks(self, camera: str, tracks: Iterable[TrackResult]) -> None:
        """Count each track, and queue its crops for review, unless `forget` covers its time."""
        # One transaction, so that `forget` cannot run between the check and the inserts.
        with self._database.open_transaction() as connection:
            model = _get_model_id(connection, camera) + _get_settings_suffix(connection, camera)
            for track in tracks:
                if self._revisions.has_tombstone(camera, track.start_time, track.end_time):
                    continue
                self._counts.add_person(
                    camera, track.start_time, track.label, model=model, has_crops=bool(track.crops)
                )
                if track.crops:
                    self._insert_track(connection, camera, track, model)

    def _insert_track(
        self, connection: sqlite3.Connection, camera: str, track: TrackResult, model: str
    ) -> None:
        digest = secrets.token_bytes(_TRACK_DIGEST_BYTES)
        predicted_label = int(track.probabilities.argmax())
        uncertainty = float(compute_margin_uncertainty(track.probabilities))
        connection.execute(
            "INSERT INTO sightings (digest, camera, began, ended, review, guess, usefulness, "
            "counted_class, counted_model, sample_key) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [
                digest,
                camera,
                track.start_time,
                track.end_time,
                ReviewState.PENDING,
                predicted_label,
                uncertainty,
                get_count_column(track.label),
                model,
                secrets.randbits(_SAMPLE_KEY_BITS),
            ],
        )
        self._replace_crops(digest, track.crops, [None] * len(track.crops))


def _get_model_id(connection: sqlite3.Connection, camera: str) -> str:
    """Identify the classifier of `camera`. The shipped one changes only with fedmask's version."""
    (sha256,) = connection.execute(
        "SELECT model FROM camera_models WHERE camera IN (:camera, :default) "
        "ORDER BY camera = :default",
        {"camera": camera, "default": SITE_DEFAULT},
    ).fetchone()
    return str(sha256)[:_MODEL_ID_LENGTH] if sha256 else __version__


def _get_settings_suffix(connection: sqlite3.Connection, camera: str) -> str:
    """Identify the `_COUNTING_SETTINGS` of `camera`, so that labels correct only equal settings.

    Otherwise the labels of a poster would still be subtracted after a zone has excluded it.
    """
    row = connection.execute(
        f"SELECT json_extract(settings{', ?' * len(_COUNTING_SETTINGS)}) "  # noqa: S608
        "FROM cameras WHERE name = ? AND json_valid(settings)",
        [*(f"$.{key}" for key in _COUNTING_SETTINGS), camera],
    ).fetchone()
    if row is None:
        return ""
    return "/" + hashlib.sha256(row[0].encode()).hexdigest()[:_SETTINGS_ID_LENGTH]
