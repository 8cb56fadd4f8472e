"""When to alert: for a low mask rate, and for a camera that is down. Alerts contain no images."""

import time
from collections.abc import Mapping

from fedmask.common.schema import to_dict
from fedmask_client.cameras.health import CameraState, read_health_file
from fedmask_client.config import AlertConfig, SiteConfig
from fedmask_client.monitoring.estimator import Basis
from fedmask_client.monitoring.notifications import deliver_alert, has_recipients
from fedmask_client.monitoring.reports import RateSummary, estimate_recent_rates
from fedmask_client.storage.alerts import AlertKind, AlertRecord
from fedmask_client.storage.counts import COUNT_COLUMNS, SECONDS_PER_MINUTE
from fedmask_client.storage.directory import SiteDirectory

ALERT_TAIL_PROBABILITY = 1e-4
"""The chance of a false alert in one window, if the true rate equals the threshold.

The 95% interval alone would alert several times a day, because the window is tested continuously.
"""

_RETRY_DELAY_SECONDS = 60
_OUTAGE_STATES = (CameraState.CONNECTING, CameraState.DOWN)

type _Records = Mapping[tuple[str, AlertKind], AlertRecord]


class AlertMonitor:
    """Decides on alerts and delivers them. The owner calls `send_alerts` every few seconds."""

    def __init__(self, directory: SiteDirectory, config: SiteConfig) -> None:
        self._directory = directory
        self._config = config
        self._outage_starts: dict[str, float] = {}

    def send_alerts(self, now: float | None = None) -> None:
        """Deliver the alerts that are due at the Unix time `now`, by default the current one."""
        if not has_recipients(self._config):
            return
        if now is None:
            now = time.time()
        records = {
            (record.camera, record.kind): record for record in self._directory.alerts.list_alerts()
        }
        summaries = estimate_recent_rates(self._directory, self._config.alert.minutes, now)
        self._send_outage_alerts(summaries, records, now)
        self._send_rate_alerts(summaries, records, now)

    def _send_rate_alerts(
        self, summaries: Mapping[str, RateSummary], records: _Records, now: float
    ) -> None:
        config = self._config.alert
        kind = AlertKind.LOW_MASK_RATE
        cameras = [
            camera
            for camera, summary in summaries.items()
            if _is_rate_low(summary, config) and self._is_due(records.get((camera, kind)), now)
        ]
        if not cameras:
            return
        strict_summaries = estimate_recent_rates(
            self._directory, config.minutes, now, chance_tail=ALERT_TAIL_PROBABILITY
        )
        for camera in cameras:
            if camera in strict_summaries and _is_rate_low(strict_summaries[camera], config):
                text = _describe_low_rate(summaries[camera], config)
                self._deliver(kind, camera, text, summaries[camera], now)

    def _send_outage_alerts(
        self, summaries: Mapping[str, RateSummary], records: _Records, now: float
    ) -> None:
        """Send one alert for each outage, and one when that ends."""
        down_minutes = self._config.alert.down_minutes
        if down_minutes is None:
            return
        health_by_name = read_health_file(self._directory)
        self._outage_starts = {
            camera: min(self._outage_starts.get(camera, now), now)
            for camera, health in health_by_name.items()
            if health.state in _OUTAGE_STATES
        }
        for camera, health in health_by_name.items():
            down = records.get((camera, AlertKind.CAMERA_DOWN))
            up = records.get((camera, AlertKind.CAMERA_UP))
            summary = summaries.get(camera)
            outage_minutes = (now - self._outage_starts.get(camera, now)) / SECONDS_PER_MINUTE
            if down and down.delivered and not (up and up.delivered):
                if health.state is CameraState.WATCHING and self._is_due(up, now):
                    self._deliver(
                        AlertKind.CAMERA_UP, camera, "the camera is counting again", summary, now
                    )
            elif outage_minutes >= down_minutes and self._is_due(down, now):
                text = f"the camera is down, and has counted nobody for {outage_minutes:.0f} min"
                self._directory.alerts.delete_alert(camera, AlertKind.CAMERA_UP)
                self._deliver(AlertKind.CAMERA_DOWN, camera, text, summary, now)

    def _is_due(self, previous: AlertRecord | None, now: float) -> bool:
        if previous is None:
            return True
        elapsed_seconds = abs(now - previous.time)  # The clock may have been set back.
        if previous.delivered:
            return elapsed_seconds >= SECONDS_PER_MINUTE * self._config.alert.every_minutes
        return elapsed_seconds >= _RETRY_DELAY_SECONDS

    def _deliver(
        self, kind: AlertKind, camera: str, text: str, summary: RateSummary | None, now: float
    ) -> None:
        payload: dict[str, object] = {
            "text": f"{camera}: {text}",
            "minutes": self._config.alert.minutes,
            "camera": camera,
            "mask_rate": summary.mask_rate if summary else None,
            **{str(column): getattr(summary, column, 0) for column in COUNT_COLUMNS},
            "kind": kind.value,
            "estimate": to_dict(summary.estimate) if summary and summary.estimate else None,
        }
        # The alert is recorded before it is sent, so that a crash cannot cause a duplicate.
        self._directory.alerts.record_alert(camera, now, delivered=True, kind=kind)
        is_delivered = False
        try:
            is_delivered = deliver_alert(self._directory, self._config, payload)
        finally:
            if not is_delivered:
                self._directory.alerts.record_alert(camera, now, delivered=False, kind=kind)


def _is_rate_low(summary: RateSummary, config: AlertConfig) -> bool:
    if summary.estimate is None or _count_classified_people(summary) < config.min_people:
        return False
    return summary.estimate.high < config.below


def _count_classified_people(summary: RateSummary) -> int:
    return summary.no_mask + summary.mask + summary.incorrect


def _describe_low_rate(summary: RateSummary, config: AlertConfig) -> str:
    estimate = summary.estimate
    assert estimate is not None
    interval = f"95% interval {estimate.low:.0%} to {estimate.high:.0%}"
    details = f"corrected by review: {estimate.rate:.0%}, {interval}"
    if estimate.basis is Basis.MODEL:
        details = f"{interval}, not corrected for the model's errors"
    return (
        f"{summary.mask} of {_count_classified_people(summary)} people wore a mask properly "
        f"in the last {config.minutes} minutes ({details})"
    )
