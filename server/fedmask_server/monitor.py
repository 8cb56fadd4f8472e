"""The `RunMonitor` of a deployed server."""

import time
from collections.abc import Callable, Collection, Mapping
from typing import override

from fedmask.common.logging import logger
from fedmask.common.retry import ExponentialBackoff
from fedmask_server.federation.monitor import (
    Change,
    ClientReport,
    RunMonitor,
    WaitCause,
    WaitReason,
)
from fedmask_server.federation.state import ServerState
from fedmask_server.storage.directory import ServerDirectory
from fedmask_server.storage.site_reports import SiteReportRepository

_POLL_INTERVAL_SECONDS = 0.5
_MAX_CHARGED_RETRY_DELAY_SECONDS = 3600
# Each retry sends every site an offer, so an idle server with more sites retries less often.
_RETRY_DELAY_SECONDS_PER_SITE = 5
_MIN_RETRY_DELAY_LIMIT_SECONDS = 30
_MAX_RETRY_DELAY_SECONDS = 900


class ActivityMonitor(RunMonitor):
    """Reports to the log and to `status`, and waits with exponential backoff.

    A site that keeps failing in the middle of an attempt would drain its peers' budgets, so such
    failures, except the first of a round, are followed by much longer waits.

    Args:
        directory: Where `status` reads what the server is doing.
        initial_delay: The seconds of the first wait after a completed round.
        initial_charged_delay: The seconds of the first of the longer waits.
    """

    def __init__(
        self,
        directory: ServerDirectory,
        *,
        initial_delay: float = 0.5,
        initial_charged_delay: float = 15,
    ) -> None:
        self._activity = directory.activity
        self._site_reports = SiteReportRepository(directory.database)
        self._backoff = ExponentialBackoff(
            initial_seconds=initial_delay, max_seconds=_MAX_RETRY_DELAY_SECONDS
        )
        self._charged_backoff = ExponentialBackoff(
            initial_seconds=initial_charged_delay, max_seconds=_MAX_CHARGED_RETRY_DELAY_SECONDS
        )
        self._has_charged_attempt_failed = False
        self._reported_activity: WaitReason | str | None = None
        self._reports: Mapping[str, ClientReport] = {}

    @override
    def report_round_started(self, round_number: int) -> None:
        self._set_description(f"running round {round_number}")

    @override
    def report_round_completed(self, state: ServerState) -> None:
        assert state.last_round is not None
        self._backoff.reset()
        self._charged_backoff.reset()
        self._has_charged_attempt_failed = False
        logger.info("Round %d: %s", state.completed_rounds, state.last_round.format_summary())

    @override
    def report_delivery(self, detail: str) -> None:
        if self._set_description(detail):
            logger.info("%s", _capitalize_first(detail))

    @override
    def report_clients(self, reports: Mapping[str, ClientReport]) -> None:
        changed = {name: new for name, new in reports.items() if new != self._reports.get(name)}
        for name, report in changed.items():
            if report.late_reason and not self._reports.get(name, ClientReport()).late_reason:
                logger.warning("Site %s is late: %s", name, report.late_reason)
        if changed:
            self._site_reports.save_reports(changed)
        self._reports = reports

    @override
    def report_budgets_spent(self, detail: str) -> None:
        logger.warning("%s", _capitalize_first(detail))

    @override
    def wait_for_retry(
        self, reason: WaitReason, detect_change: Callable[[], Change | None]
    ) -> None:
        if reason != self._reported_activity:
            logger.info("%s", _capitalize_first(reason.detail))
            self._activity.set_wait_reason(reason)
            self._reported_activity = reason
        is_charged = reason.cause is WaitCause.CHARGED_ATTEMPT_FAILED
        if is_charged and self._has_charged_attempt_failed:
            delay = self._charged_backoff.get_next_delay()
            logger.info("Retrying in %.0f s, because each attempt spends privacy budget", delay)
            # A site that crashes also reconnects, which therefore does not end this wait.
            change = _wait_for_change(detect_change, {Change.CONTROL}, delay)
        else:
            self._has_charged_attempt_failed |= is_charged
            change = _wait_for_change(detect_change, set(Change), self._get_next_delay())
        if change is Change.CONTROL:
            self._backoff.reset()
            self._set_description("preparing a round")

    def _get_next_delay(self) -> float:
        site_limit = _RETRY_DELAY_SECONDS_PER_SITE * len(self._reports)
        return min(self._backoff.get_next_delay(), max(site_limit, _MIN_RETRY_DELAY_LIMIT_SECONDS))

    def _set_description(self, description: str) -> bool:
        """Store `description` for `status`, and return whether it differs from the previous one."""
        if description == self._reported_activity:
            return False
        self._activity.set_description(description)
        self._reported_activity = description
        return True


def _wait_for_change(
    detect_change: Callable[[], Change | None], changes: Collection[Change], timeout: float
) -> Change | None:
    """Return the first of `changes` that is detected, or None after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while (remaining_seconds := deadline - time.monotonic()) > 0:
        if (change := detect_change()) in changes:
            return change
        time.sleep(min(remaining_seconds, _POLL_INTERVAL_SECONDS))
    return None


def _capitalize_first(text: str) -> str:
    """Unlike `str.capitalize`, keep the case of the sites' names."""
    return text[0].upper() + text[1:]
