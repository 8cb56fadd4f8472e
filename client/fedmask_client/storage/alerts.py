"""The `alerts` table: each camera's latest alert of each kind."""

from enum import StrEnum
from typing import NamedTuple

from fedmask.storage.database import Repository


class AlertKind(StrEnum):
    """What an alert reports."""

    LOW_MASK_RATE = "low_mask_rate"
    CAMERA_DOWN = "camera_down"
    CAMERA_UP = "camera_up"


class AlertRecord(NamedTuple):
    """A camera's latest alert of `kind`. `time` is in Unix time."""

    camera: str
    time: float
    delivered: bool
    kind: AlertKind = AlertKind.LOW_MASK_RATE


class AlertRepository(Repository):
    """The records that limit the rate of alerts across restarts."""

    def list_alerts(self) -> list[AlertRecord]:
        """Return the latest alert of each camera and kind."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute("SELECT camera, time, delivered, kind FROM alerts").fetchall()
        return [
            AlertRecord(camera, time, bool(delivered), AlertKind(kind))
            for camera, time, delivered, kind in rows
        ]

    def record_alert(
        self,
        camera: str,
        timestamp: float,
        *,
        delivered: bool,
        kind: AlertKind = AlertKind.LOW_MASK_RATE,
    ) -> None:
        """Replace the latest alert of `camera` and `kind`."""
        with self._database.open_transaction() as connection:
            connection.execute(
                "INSERT OR REPLACE INTO alerts VALUES (?, ?, ?, ?)",
                [camera, kind, timestamp, delivered],
            )

    def delete_alert(self, camera: str, kind: AlertKind) -> None:
        """Delete the record of `camera` and `kind`, if there is one."""
        with self._database.open_transaction() as connection:
            connection.execute("DELETE FROM alerts WHERE camera = ? AND kind = ?", [camera, kind])
