"""Reading all labeled crops, in batches that bound the memory and the length of each snapshot."""

from collections.abc import Iterator
from dataclasses import dataclass

from fedmask.vision.labels import Label
from fedmask_client.storage.encrypted_crops import CROP_COLUMNS, EncryptedCropRepository

_CROPS_PER_BATCH = 500
_BATCH_QUERY = f"""
    SELECT {CROP_COLUMNS}, crops.label, scoring, camera, began, user, time
    FROM crops CROSS JOIN sightings ON sighting = sightings.id
    LEFT JOIN label_changes ON track = sightings.id AND is_current = 1
    WHERE crops.id > :after AND crops.label IS NOT NULL AND (:camera IS NULL OR camera = :camera)
        AND ended >= :since AND began < :until
    ORDER BY crops.id LIMIT {_CROPS_PER_BATCH}
"""  # noqa: S608 - only constants are interpolated


@dataclass(frozen=True, kw_only=True)
class LabeledCrop:
    """A decrypted crop. Times are in Unix time.

    Attributes:
        camera: None for an image from `add-data`, whose `start_time` is when it was added.
        user_name: Who labeled it, if that was recorded; likewise `label_time`.
    """

    id: int
    png: bytes
    label: Label
    group_digest: bytes
    is_evaluation: bool
    camera: str | None
    start_time: float
    user_name: str | None
    label_time: float | None


class LabeledCropReader(EncryptedCropRepository):
    """The query of `export-data`."""

    def iterate_crops(
        self, camera: str | None, since: float, until: float
    ) -> Iterator[LabeledCrop | None]:
        """Yield the labeled crops that overlap a range of Unix times, and None for damaged ones."""
        parameters = {"camera": camera, "since": since, "until": until, "after": 0}
        while True:
            with self._database.open_snapshot() as connection:
                rows = connection.execute(_BATCH_QUERY, parameters).fetchall()
            if not rows:
                return
            parameters["after"] = rows[-1]["crop_id"]
            for row in rows:
                png = self._decrypt_crop(row)
                if png is None:
                    yield None
                    continue
                yield LabeledCrop(
                    id=row["crop_id"],
                    png=png,
                    label=Label(row["label"]),
                    group_digest=row["digest"],
                    is_evaluation=bool(row["scoring"]),
                    camera=row["camera"],
                    start_time=row["began"],
                    user_name=row["user"],
                    label_time=row["time"],
                )
