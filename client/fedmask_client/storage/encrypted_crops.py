"""The one way in which crops are encrypted into the `crops` table, and decrypted from it."""

import sqlite3
from collections.abc import Iterable

from cryptography.exceptions import InvalidTag

from fedmask.common.arrays import ImageArray
from fedmask.crypto.encryption import decrypt, encrypt
from fedmask.storage.database import Database, Repository
from fedmask.vision.crops import encode_crop
from fedmask_client.storage.quarantine import QuarantineRepository

CROP_COLUMNS = "crops.id AS crop_id, digest, CAST(sealed AS BLOB) AS sealed"
"""The columns of `sightings JOIN crops` that `_decrypt_crop` needs."""


class EncryptedCropRepository(Repository):
    """Base class of the repositories that write or read crops with `encryption_key`."""

    def __init__(self, database: Database, encryption_key: bytes) -> None:
        super().__init__(database)
        self._encryption_key = encryption_key

    def _replace_crops(
        self, digest: bytes, crops: Iterable[ImageArray], labels: Iterable[int | None]
    ) -> None:
        """Encrypt `crops`, and make them the only crops of the existing group with `digest`."""
        # The digest is authenticated with each crop, which binds the crop to its group.
        ciphertexts = [encrypt(self._encryption_key, encode_crop(crop), digest) for crop in crops]
        with self._database.open_transaction() as connection:
            (group_id,) = connection.execute(
                "UPDATE sightings SET bytes = ? WHERE digest = ? RETURNING id",
                [sum(map(len, ciphertexts)), digest],
            ).fetchone()
            connection.execute("DELETE FROM crops WHERE sighting = ?", [group_id])
            connection.executemany(
                "INSERT INTO crops (sighting, label, sealed) VALUES (?, ?, ?)",
                [
                    (group_id, label, ciphertext)
                    for label, ciphertext in zip(labels, ciphertexts, strict=True)
                ],
            )

    def _decrypt_crop(self, row: sqlite3.Row) -> bytes | None:
        """Return the PNG of a row with `CROP_COLUMNS`, or quarantine the crop and return None.

        Call it after the snapshot has been closed, because a snapshot cannot write.
        """
        try:
            return decrypt(self._encryption_key, row["sealed"], row["digest"])
        except (InvalidTag, TypeError, ValueError):
            QuarantineRepository(self._database).quarantine_crop(row["crop_id"])
            return None
