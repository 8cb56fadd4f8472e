"""The `cameras` table. Addresses can contain passwords, so they are stored encrypted."""

import os
import sqlite3
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

from cryptography.exceptions import InvalidTag

from fedmask.common.errors import ConfigError, FedmaskError, StorageError
from fedmask.common.logging import logger
from fedmask.common.schema import parse_as, to_json
from fedmask.crypto.encryption import decrypt, encrypt
from fedmask.federation.site_name import has_name_syntax
from fedmask.storage.database import Database, Repository
from fedmask_client.camera_config import CameraConfig
from fedmask_client.storage.quarantine import DamageKind, QuarantineRepository
from fedmask_client.storage.stored_addresses import check_stored_url, is_snapshot_url

MAX_CAMERAS = 64
URL_SCHEMES = ("rtsp://", "rtsps://", "http://", "https://")

_COUNTED_CAMERAS = "SELECT camera FROM count_rollups WHERE duration = 1440"  # The daily sums.


class UnknownCameraError(ConfigError):
    """The site has no camera of that name."""

    def __init__(self, name: str) -> None:
        super().__init__(f"there is no camera '{name}'", "`fedmask client status` lists them")


class DamagedCameraError(StorageError):
    """A camera's address does not decrypt, or its settings do not parse."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"The stored address or settings of the camera '{name}' are damaged, so it is "
            "quarantined",
            "remove it, and add it again under that name, which keeps its counts and crops",
        )


@dataclass(frozen=True)
class Camera:
    """A video source and its settings.

    Attributes:
        name: Its unique name at the site.
        display_address: Its address without credentials, for output.
        location: A file, a device, or a URL with credentials.
        config: Its settings.
        finished: Whether it is a recording that has been played to its end.
    """

    name: str
    display_address: str
    location: Path | str = field(repr=False)
    config: CameraConfig
    finished: bool = False


class CameraSummary(NamedTuple):
    """The fields of a `Camera` that `status` shows."""

    name: str
    display_address: str
    finished: bool


class CameraRepository(Repository):
    """The operations on cameras that need no store key."""

    def list_summaries(self) -> list[CameraSummary]:
        """Return all cameras, sorted by name."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute("SELECT name, shown, finished FROM cameras ORDER BY name")
            return [CameraSummary(row["name"], row["shown"], bool(row["finished"])) for row in rows]

    def get_configs(self) -> dict[str, CameraConfig]:
        """Return each camera's settings by its name, unless they are damaged."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute("SELECT name, settings FROM cameras ORDER BY name")
            return {row["name"]: config for row in rows if (config := _parse_config(row))}

    def get_known_names(self) -> set[str]:
        """Return the names of all cameras, including removed ones that left counts or crops."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute(
                f"SELECT name FROM cameras UNION {_COUNTED_CAMERAS} "  # noqa: S608
                "UNION SELECT camera FROM sightings WHERE camera IS NOT NULL "
                "UNION SELECT camera FROM quarantine WHERE camera IS NOT NULL"
            )
            return {row["name"] for row in rows}

    def has_unchecked_addresses(self) -> bool:
        """Return whether `CameraStore.check_addresses` has anything to do."""
        with self._database.open_snapshot() as connection:
            return bool(connection.execute("SELECT 1 FROM cameras WHERE needs_check").fetchone())

    def get_position(self, name: str) -> float:
        """Return the seconds of a recording that have been counted; 0 for any other camera."""
        with self._database.open_snapshot() as connection:
            query = "SELECT total(position) FROM cameras WHERE name = ?"
            return float(connection.execute(query, [name]).fetchone()[0])

    def mark_finished(self, name: str) -> None:
        """Record that a recording has been played, so that it is not counted again."""
        with self._database.open_transaction() as connection:
            connection.execute("UPDATE cameras SET finished = 1 WHERE name = ?", [name])

    def remove_camera(self, name: str) -> None:
        """Delete a camera and overwrite its address. Its crops and counts are kept."""
        with self._database.open_transaction() as connection:
            row_count = connection.execute("DELETE FROM cameras WHERE name = ?", [name]).rowcount
        # Purge in any case: the command may be a repetition of one whose purge failed.
        self._database.purge_deleted_rows()
        if not row_count:
            raise UnknownCameraError(name)


class CameraStore(CameraRepository):
    """Adds the operations that encrypt or decrypt addresses with `key`."""

    def __init__(self, database: Database, key: bytes) -> None:
        super().__init__(database)
        self._key = key

    def list_cameras(self) -> list[Camera]:
        """Return the cameras with decrypted locations, by name, and quarantine damaged ones."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute("SELECT * FROM cameras ORDER BY name").fetchall()
        cameras = {row["name"]: self._decrypt_camera(row) for row in rows}
        damaged_names = [name for name, camera in cameras.items() if camera is None]
        QuarantineRepository(self._database).set_damaged_items(DamageKind.CAMERA, damaged_names)
        return [camera for camera in cameras.values() if camera]

    def add_camera(
        self, location: Path | str, display_address: str, name: str | None, config: CameraConfig
    ) -> Camera:
        """Store a new camera. Without a `name`, it takes the first unused `camera-N`.

        Raises:
            ConfigError: `name` is invalid, `name` or `location` is in use, or the site is full.
        """
        if name is not None and not has_name_syntax(name):
            raise ConfigError(f"--name '{name}': use up to 64 letters, digits, spaces and . _ -")
        display_address = _to_text(display_address)
        ciphertext = encrypt(self._key, os.fsencode(location))
        with self._database.open_transaction() as connection:
            self._check_can_add(location, name)
            if name is None:
                name = self._find_unused_name()
            connection.execute(
                "INSERT INTO cameras (name, shown, sealed, settings) VALUES (?, ?, ?, ?)",
                [name, display_address, ciphertext, to_json(config)],
            )
        return Camera(name, display_address, location, config)

    def update_camera(self, name: str, apply_changes: Callable[[Camera], Camera]) -> Camera:
        """Store the address and settings that `apply_changes` returns, in one transaction.

        Raises:
            ConfigError: There is no camera `name`, or another one has the new address.
        """
        with self._database.open_transaction() as connection:
            cameras = {camera.name: camera for camera in self.list_cameras()}
            if name not in cameras:
                self._check_is_undamaged(name)
                raise UnknownCameraError(name)
            previous = cameras.pop(name)
            camera = apply_changes(previous)
            if camera.location != previous.location:
                _check_is_unused(list(cameras.values()), camera.location, name)
                camera = replace(
                    camera, display_address=_to_text(camera.display_address), finished=False
                )
                self._write_address(connection, camera)
            connection.execute(
                "UPDATE cameras SET settings = ? WHERE name = ?", [to_json(camera.config), name]
            )
        if camera.location != previous.location:
            self._database.purge_deleted_rows()
        return camera

    def save_position(self, camera: Camera, seconds: float) -> None:
        """Record how much of a recording has been counted, unless its address has been edited."""
        with self._database.open_transaction() as connection:
            row = connection.execute(
                "SELECT * FROM cameras WHERE name = ?", [camera.name]
            ).fetchone()
            stored = self._decrypt_camera(row) if row else None
            if stored and stored.location == camera.location:
                connection.execute(
                    "UPDATE cameras SET position = max(position, ?) WHERE name = ?",
                    [seconds, camera.name],
                )

    def check_addresses(self) -> None:
        """Correct the URLs that an earlier version stored, and log those whose host was wrong."""
        if not self.has_unchecked_addresses():
            return
        with self._database.open_transaction() as connection:
            rows = connection.execute(
                f"SELECT *, name IN ({_COUNTED_CAMERAS}) AS has_counts "  # noqa: S608
                "FROM cameras WHERE needs_check"
            ).fetchall()
            for row in rows:
                camera = self._decrypt_camera(row)
                if camera is None:
                    continue
                url, warning = check_stored_url(str(camera.location), has_counts=row["has_counts"])
                checked_camera = replace(
                    camera,
                    location=url.location,
                    display_address=_to_text(url.redacted),
                    finished=camera.finished and not is_snapshot_url(url.location),
                )
                self._write_address(connection, checked_camera)
                if warning:
                    logger.warning("%s: %s", camera.name, warning)

    def _write_address(self, connection: sqlite3.Connection, camera: Camera) -> None:
        ciphertext = encrypt(self._key, os.fsencode(camera.location))
        connection.execute(
            "UPDATE cameras SET shown = ?, sealed = ?, finished = ?, position = 0, needs_check = 0 "
            "WHERE name = ?",
            [camera.display_address, ciphertext, camera.finished, camera.name],
        )

    def _check_can_add(self, location: Path | str, name: str | None) -> None:
        cameras = self.list_cameras()
        _check_is_unused(cameras, location, name)
        self._check_is_undamaged(name)
        if len(cameras) >= MAX_CAMERAS:
            raise ConfigError(f"a site has at most {MAX_CAMERAS} cameras", "create another site")

    def _check_is_undamaged(self, name: str | None) -> None:
        """Raise `DamagedCameraError` if `name`, which `list_cameras` has omitted, has a row."""
        for summary in self.list_summaries():
            if summary.name == name:
                raise DamagedCameraError(summary.name)

    def _find_unused_name(self) -> str:
        known_names = self.get_known_names()
        candidates = (f"camera-{number}" for number in count(1))
        return next(name for name in candidates if name not in known_names)

    def _decrypt_camera(self, row: sqlite3.Row) -> Camera | None:
        """Return None if the row is damaged."""
        try:
            address = os.fsdecode(decrypt(self._key, row["sealed"]))
        except (InvalidTag, TypeError, ValueError):
            return None
        config = _parse_config(row)
        if config is None:
            return None
        return Camera(
            name=row["name"],
            display_address=row["shown"],
            location=address if address.startswith(URL_SCHEMES) else Path(address),
            config=config,
            finished=bool(row["finished"]),
        )


def _parse_config(row: sqlite3.Row) -> CameraConfig | None:
    try:
        return parse_as(CameraConfig, row["settings"], f"camera {row['name']}")
    except FedmaskError:
        return None


def _to_text(display_address: str) -> str:
    """Replace a file name's bytes that are not UTF-8, which a text column cannot store."""
    return os.fsencode(display_address).decode(errors="replace")


def _check_is_unused(cameras: list[Camera], location: Path | str, name: str | None) -> None:
    for camera in cameras:
        if name == camera.name or location == camera.location:
            raise ConfigError(
                f"{camera.name} is already {camera.display_address}", "edit that camera instead"
            )
