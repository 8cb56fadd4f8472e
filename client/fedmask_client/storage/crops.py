"""The `sightings` and `crops` tables: face crops, encrypted at rest.

A crop group holds the crops of one track, or of one image from `add-data`. It is the unit of
the training and evaluation splits, and of differential privacy. Whole images and file names are
never stored.
"""

import hmac
import sqlite3
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from enum import StrEnum
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from fedmask.common.arrays import ImageArray, IntArray
from fedmask.data.face_crops import FaceCrops
from fedmask.storage.database import Database
from fedmask.vision.crops import decode_crop
from fedmask.vision.labels import UNLABELED, Label
from fedmask_client.storage.encrypted_crops import CROP_COLUMNS
from fedmask_client.storage.quarantine import QuarantineRepository
from fedmask_client.storage.review import ReviewState
from fedmask_client.storage.review_queue import ReviewQueue
from fedmask_client.storage.revisions import RevisionRepository
from fedmask_client.storage.tracks import TrackStore

MAX_PSEUDO_LABEL_UNCERTAINTY = 0.5
"""A prediction may serve as a pseudo-label if its margin uncertainty is below this."""

_VERIFIED_CROPS_PER_QUERY = 500
_NO_LIMIT = -1  # in SQLite's LIMIT clause

_RANDOM_TRAINING_GROUPS = f"review = {ReviewState.LABELED} AND NOT scoring ORDER BY random()"
_LATEST_EVALUATION_GROUPS = f"review = {ReviewState.LABELED} AND scoring ORDER BY id DESC"
_IS_CONFIDENT = f"review = {ReviewState.PENDING} AND usefulness < {MAX_PSEUDO_LABEL_UNCERTAINTY}"
_RANDOM_CONFIDENT_GROUPS = f"{_IS_CONFIDENT} AND NOT scoring ORDER BY random()"

type _StoredGroup = list[sqlite3.Row]


class CameraSample(StrEnum):
    """Which of a camera's groups to load first. The values are WHERE and ORDER BY clauses."""

    EVALUATION = _LATEST_EVALUATION_GROUPS
    LABELED = f"review = {ReviewState.LABELED} ORDER BY id DESC"
    TRAINING = f"review = {ReviewState.LABELED} AND NOT scoring ORDER BY digest"
    # A track's digest is random, so this sample covers all hours, and is the same in each call.
    # Tracks of the evaluation split come first, because no model has been tuned on them.
    UNLABELED = f"review = {ReviewState.PENDING} ORDER BY scoring DESC, digest"


class LabeledImage(NamedTuple):
    """An image's digest from `CropStore.compute_digest`, its n crops, and their (n,) labels."""

    digest: bytes
    crops: ImageArray
    labels: IntArray


class DatasetSize(NamedTuple):
    """A number of faces, and of the tracks or images that they come from."""

    face_count: int
    group_count: int


class CropStore(TrackStore, ReviewQueue):
    """The operations on crops that need the store key."""

    def __init__(self, database: Database, *, encryption_key: bytes, digest_key: bytes) -> None:
        super().__init__(database, encryption_key)
        self._digest_key = digest_key
        self._revisions = RevisionRepository(database)

    def compute_digest(self, bgr: ImageArray) -> bytes:
        """Return an HMAC of the pixels, which identifies duplicates only to the key's holder."""
        return hmac.digest(self._digest_key, np.ascontiguousarray(bgr).data, "sha256")

    def add_images(self, images: Iterable[LabeledImage]) -> None:
        """Store each image's crops and labels, all or none, replacing those with its digest."""
        query = (
            "SELECT label FROM sightings JOIN crops ON sighting = sightings.id "
            "WHERE digest = ? ORDER BY crops.id"
        )
        has_new_labels = False
        with self._database.open_transaction() as connection:
            for digest, crops, labels in images:
                stored_labels = [row["label"] for row in connection.execute(query, [digest])]
                has_new_labels |= stored_labels != labels.tolist()
                # An existing row keeps its ID and so its split: no model is evaluated on an image
                # that it was trained on. INSERT OR IGNORE would consume an ID.
                connection.execute(
                    "INSERT INTO sightings (digest, began, ended, review) "
                    "SELECT :digest, :now, :now, :review "
                    "WHERE NOT EXISTS (SELECT 1 FROM sightings WHERE digest = :digest)",
                    {"digest": digest, "now": time.time(), "review": ReviewState.LABELED},
                )
                self._replace_crops(digest, crops, labels.tolist())
            self._revisions.mark_labels_changed(has_new_labels=has_new_labels)

    def set_labeling(self, *, is_active: bool) -> None:
        """Record whether more calls of `add_images` will follow, so that rounds wait for them."""
        self._revisions.set_labeling(is_active=is_active)

    def load_training_faces(self, max_groups: int | None = None) -> FaceCrops:
        """Load the training split, or a new random sample of `max_groups` of its groups."""
        return self._load_faces(_RANDOM_TRAINING_GROUPS, max_groups)

    def load_evaluation_faces(self, max_groups: int | None = None) -> FaceCrops:
        """Load the evaluation split, or its latest `max_groups` groups."""
        return self._load_faces(_LATEST_EVALUATION_GROUPS, max_groups)

    def load_pseudo_labeled_faces(self, max_groups: int) -> FaceCrops:
        """Load random unlabeled tracks with confident predictions, which serve as their labels."""
        return self._load_faces(_RANDOM_CONFIDENT_GROUPS, max_groups)

    def load_groups(self, digests: Sequence[bytes]) -> FaceCrops:
        """Load the groups with `digests`. The `group` of a face is its index in `digests`.

        The faces of unlabeled tracks have the label `UNLABELED`. Groups that are erased or not a
        face are omitted. Damaged crops are quarantined.
        """
        query = f"""
            SELECT coalesce(label, {UNLABELED}) AS label, {CROP_COLUMNS}
            FROM sightings JOIN crops ON sighting = sightings.id
            WHERE digest = ? AND review != {ReviewState.NOT_A_FACE}
            ORDER BY crops.id
        """  # noqa: S608 - only constants of this module are interpolated
        with self._database.open_snapshot() as connection:
            stored = [connection.execute(query, [digest]).fetchall() for digest in digests]
        return self._decode_intact_groups(stored)

    def load_camera_faces(
        self, camera: str | None, sample: CameraSample, max_groups: int
    ) -> FaceCrops:
        """Load up to `max_groups` groups of `camera`, or of the images from `add-data` for None.

        The faces of unlabeled tracks have the label `UNLABELED`.
        """
        query = f"""
            SELECT coalesce(label, {UNLABELED}) AS label, {CROP_COLUMNS}
            FROM (SELECT * FROM sightings WHERE camera IS ? AND {sample} LIMIT ?) AS selected
            JOIN crops ON sighting = selected.id ORDER BY sighting, crops.id
        """  # noqa: S608 - `sample` is a constant of this module
        with self._database.open_snapshot() as connection:
            rows = connection.execute(query, [camera, max_groups]).fetchall()
        return self._decode_intact_groups(_group_by_digest(rows))

    def get_training_size(self) -> DatasetSize:
        """Return the size of the training split, without decrypting it."""
        with self._database.open_snapshot() as connection:
            face_count, group_count = connection.execute(
                "SELECT count(label), count(DISTINCT sighting) FROM sightings "
                "JOIN crops ON sighting = sightings.id WHERE review = ? AND NOT scoring",
                [ReviewState.LABELED],
            ).fetchone()
        return DatasetSize(face_count, group_count)

    def verify_crops(self) -> None:
        """Decrypt every crop, in constant memory, and quarantine the damaged ones."""
        query = f"""
            SELECT label, {CROP_COLUMNS} FROM crops JOIN sightings ON sighting = sightings.id
            WHERE crops.id > ? ORDER BY crops.id LIMIT {_VERIFIED_CROPS_PER_QUERY}
        """  # noqa: S608 - only constants are interpolated
        last_id = 0
        while True:
            with self._database.open_snapshot() as connection:
                rows = connection.execute(query, [last_id]).fetchall()
            if not rows:
                return
            for row in rows:
                if row["label"] is None or row["label"] in Label:
                    self._decrypt_crop(row)
                else:
                    QuarantineRepository(self._database).quarantine_crop(row["crop_id"])
            last_id = rows[-1]["crop_id"]

    def _load_faces(self, group_selection: str, max_groups: int | None) -> FaceCrops:
        """Load the first `max_groups` groups of a constant WHERE and ORDER BY clause."""
        query = f"""
            SELECT coalesce(label, guess) AS label, {CROP_COLUMNS}
            FROM (SELECT * FROM sightings WHERE {group_selection} LIMIT ?) AS selected
            JOIN crops ON sighting = selected.id ORDER BY sighting, crops.id
        """  # noqa: S608 - `group_selection` is a constant of this module
        limit = _NO_LIMIT if max_groups is None else max_groups
        with self._database.open_snapshot() as connection:
            rows = connection.execute(query, [limit]).fetchall()
        return self._decode_intact_groups(_group_by_digest(rows))

    def _decode_intact_groups(self, stored_groups: Sequence[_StoredGroup]) -> FaceCrops:
        """Decode the groups that have intact crops. Their indices become their IDs."""
        groups = {}
        for index, rows in enumerate(stored_groups):
            intact = [(png, row["label"]) for row in rows if (png := self._decrypt_crop(row))]
            if intact:
                crops = np.stack([decode_crop(png) for png, _ in intact])
                groups[index] = crops, np.array([label for _, label in intact])
        faces = FaceCrops.concatenate(list(groups.values()))
        return replace(faces, group=np.array(list(groups), np.int64)[faces.group])


def _group_by_digest(rows: Iterable[sqlite3.Row]) -> list[_StoredGroup]:
    return [list(group_rows) for _, group_rows in groupby(rows, itemgetter("digest"))]
