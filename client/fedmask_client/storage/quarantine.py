"""The `quarantine` table: damaged items that are out of use. Nothing here needs the store key."""

import sqlite3
import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import NamedTuple

from fedmask.common.errors import StorageError
from fedmask.common.logging import logger
from fedmask.storage.database import Repository

DAMAGED_MODEL_FILE = "model.safetensors.damaged"


class DamageKind(StrEnum):
    """What kind of item is damaged. The values are stored."""

    CROP = "crop"
    MODEL = "model"
    CAMERA = "camera"  # Its row stays in `cameras`, and is skipped.
    DATABASE = "database"  # The file's pages are damaged, and it has not been rebuilt.
    LOST_ROWS = "lost_rows"  # The file has been rebuilt.


_RECURRING_KINDS = f"('{DamageKind.CAMERA}', '{DamageKind.DATABASE}')"
_INSERT_IF_NEW = """
    INSERT INTO quarantine (kind, name, detected_time) SELECT :kind, :name, :now
    WHERE NOT EXISTS (SELECT 1 FROM quarantine WHERE kind = :kind AND name = :name)
"""
_DELETE_EMPTY_TRACKS = """
    DELETE FROM sightings WHERE camera IS NOT NULL
    AND NOT EXISTS (SELECT 1 FROM crops WHERE sighting = sightings.id)
"""


class Damage(NamedTuple):
    """A damaged item. All crops are one unnamed `Damage`, and `item_count` is their number."""

    kind: DamageKind
    name: str
    item_count: int = 1


class QuarantineRepository(Repository):
    """Records damage. The methods that do so log a failure to write, and never raise."""

    def quarantine_crop(self, crop_id: int) -> None:
        """Move a crop to the quarantine, and delete its track if that has no other crop."""
        logger.warning("Crop %d is damaged, and is quarantined", crop_id)
        with _log_write_failure(), self._database.open_transaction() as connection:
            connection.execute(
                "INSERT INTO quarantine (kind, name, detected_time, camera, began, ended, content) "
                "SELECT ?, crops.id, ?, camera, began, ended, sealed "
                "FROM crops JOIN sightings ON sighting = sightings.id WHERE crops.id = ?",
                [DamageKind.CROP, time.time(), crop_id],
            )
            query = "DELETE FROM crops WHERE id = ? RETURNING sighting"
            group_ids = connection.execute(query, [crop_id]).fetchall()
            # An image's row stays, so that adding it again keeps its ID and so its split.
            connection.executemany(f"{_DELETE_EMPTY_TRACKS} AND id = ?", group_ids)

    def record_damage(self, kind: DamageKind, name: str) -> None:
        """Record and log that the item `name` is damaged, unless that is known."""
        with _log_write_failure(), self._database.open_transaction() as connection:
            parameters = {"kind": kind, "name": name, "now": time.time()}
            if connection.execute(_INSERT_IF_NEW, parameters).rowcount:
                logger.warning("The %s '%s' is damaged", kind, name)

    def set_damaged_items(self, kind: DamageKind, names: Collection[str]) -> None:
        """Make `names` the only damaged items of `kind`. Nothing is written if they already are."""
        query = "SELECT name FROM quarantine WHERE kind = ?"
        with self._database.open_snapshot() as connection:
            recorded_names = {row["name"] for row in connection.execute(query, [kind])}
        for name in set(names) - recorded_names:
            self.record_damage(kind, name)
        for name in recorded_names - set(names):
            with _log_write_failure(), self._database.open_transaction() as connection:
                connection.execute(
                    "DELETE FROM quarantine WHERE kind = ? AND name = ?", [kind, name]
                )

    def list_damage(self) -> list[Damage]:
        """Return the recorded damage, except that of cameras that have been removed."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute(
                "SELECT kind, iif(kind = :crop, '', name), count(*) FROM quarantine "
                "WHERE kind != :camera OR name IN (SELECT name FROM cameras) GROUP BY 1, 2",
                {"crop": DamageKind.CROP, "camera": DamageKind.CAMERA},
            ).fetchall()
        return [
            Damage(DamageKind(kind), name, count)
            for kind, name, count in rows
            if kind in DamageKind
        ]

    def list_expired_ids(self, cutoff_time: float) -> list[int]:
        """Return the items that were detected before `cutoff_time`, and are no longer in place."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute(
                "SELECT id FROM quarantine "  # noqa: S608 - only a constant is interpolated
                f"WHERE detected_time < ? AND kind NOT IN {_RECURRING_KINDS}",
                [cutoff_time],
            )
            return [row["id"] for row in rows]

    def list_crop_ids(self, camera: str | None, since: float, until: float) -> list[int]:
        """Return the crops of `camera`, or of all sources for None, that overlap a time range."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute(
                "SELECT id FROM quarantine WHERE (:camera IS NULL OR camera = :camera) "
                "AND ended >= :since AND began < :until",
                {"camera": camera, "since": since, "until": until},
            )
            return [row["id"] for row in rows]

    def list_old_content_ids(self, cutoff_time: float) -> list[int]:
        """Return the crops that have content, and whose track began before `cutoff_time`."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute(
                "SELECT id FROM quarantine "
                "WHERE camera IS NOT NULL AND began < ? AND length(content)",
                [cutoff_time],
            )
            return [row["id"] for row in rows]

    def delete_items(self, item_ids: Collection[int]) -> None:
        """Delete items, with their content."""
        with self._database.open_transaction() as connection:
            connection.executemany("DELETE FROM quarantine WHERE id = ?", zip(item_ids))

    def delete_content(self, item_ids: Collection[int]) -> None:
        """Delete the bytes of crops. They are still reported."""
        with self._database.open_transaction() as connection:
            query = "UPDATE quarantine SET content = NULL WHERE id = ?"
            connection.executemany(query, zip(item_ids))


def record_rebuild(connection: sqlite3.Connection, lost_row_counts: Counter[str]) -> None:
    """Record in a rebuilt database which rows it lacks, and delete the tracks without crops."""
    losses = [f"{count} in {table}" for table, count in lost_row_counts.items() if count]
    name = ", ".join(losses) or "none"
    connection.execute("DELETE FROM quarantine WHERE kind = ?", [DamageKind.DATABASE])
    connection.execute(
        _INSERT_IF_NEW, {"kind": DamageKind.LOST_ROWS, "name": name, "now": time.time()}
    )
    connection.execute(_DELETE_EMPTY_TRACKS)


@contextmanager
def _log_write_failure() -> Iterator[None]:
    """A full disk or an enclosing snapshot must not turn skipped damage into a failure."""
    try:
        yield
    except (StorageError, sqlite3.OperationalError) as error:
        logger.debug("The damage was not recorded: %s", error)
