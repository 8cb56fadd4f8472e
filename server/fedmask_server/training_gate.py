"""Whether the operator allows a round to start now: `pause`, and the `schedule` setting."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache

from fedmask.common.schedule import WeeklySchedule
from fedmask_server.config import ServerConfig
from fedmask_server.federation.monitor import WaitCause, WaitReason
from fedmask_server.storage.directory import ServerDirectory

_PAUSED = WaitReason(WaitCause.PAUSED, "paused by the operator, until `fedmask server resume`")


class TrainingGate:
    """Combines the stored pause with the schedule. `get_time` returns a timezone-aware time."""

    def __init__(
        self,
        directory: ServerDirectory,
        config: ServerConfig,
        get_time: Callable[[], datetime] = lambda: datetime.now(UTC),
    ) -> None:
        self._activity = directory.activity
        self._get_time = get_time
        self._schedule = None
        if config.schedule is not None:
            self._schedule = WeeklySchedule.parse(config.schedule, config.timezone)

    def get_pause_reason(self) -> WaitReason | None:
        """Return why no round may start now, or None."""
        if self._activity.is_paused():
            return _PAUSED
        if self._schedule is None:
            return None
        return _check_schedule(self._schedule, self._get_time().replace(second=0, microsecond=0))


@lru_cache(maxsize=1)  # A waiting server asks many times a minute.
def _check_schedule(schedule: WeeklySchedule, minute: datetime) -> WaitReason | None:
    if schedule.is_open(minute):
        return None
    start = schedule.find_next_start(minute)
    detail = f"outside the schedule, until {start:%a %Y-%m-%d %H:%M %Z}"
    return WaitReason(WaitCause.OUTSIDE_SCHEDULE, detail)
