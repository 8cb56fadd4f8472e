"""The loop of a run: it delivers the model, and runs a round or waits until it can."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from fedmask.federation.errors import RejectionCode
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.flower.transport import OnlineClient
from fedmask_server.config import RoundConfig
from fedmask_server.federation.aggregation import AttemptFailedError
from fedmask_server.federation.attempts import BudgetsSpentError, ChargedAttemptFailedError
from fedmask_server.federation.broadcast import ModelBroadcaster
from fedmask_server.federation.client_pool import ClientPool
from fedmask_server.federation.history_guard import HistoryGuard
from fedmask_server.federation.monitor import Change, RunMonitor, WaitCause, WaitReason
from fedmask_server.federation.pace import TASK_GRACE_FACTOR
from fedmask_server.federation.paced_client_manager import PacedClientManager
from fedmask_server.federation.rounds import RoundRunner
from fedmask_server.federation.sampling import ClientSampler
from fedmask_server.federation.state import ServerState
from fedmask_server.federation.state_store import StateStore
from fedmask_server.federation.stopping import has_reached_target, is_run_complete

_BUDGETS_SPENT_DETAILS = {
    PrivacyMode.DP_ADAPTER: (
        "too few sites have privacy budget left; run again when they have new labels"
    ),
    PrivacyMode.FULL_MODEL: (
        "too few sites may send another update; run again when they have new labels, or a higher "
        "max_releases"
    ),
}
_COHORT_TOO_SMALL_CODES = {RejectionCode.ROSTER_INCOMPLETE, RejectionCode.INVALID_THRESHOLD}
_MAX_LISTED_CLIENTS = 10
_DELIVERY_REPORT_INTERVAL_SECONDS = 5


class _Snapshot(NamedTuple):
    """What a try depends on. `hold` is why the operator or the guard allows no round."""

    state: ServerState
    hold: WaitReason | None
    online_clients: dict[str, OnlineClient]
    sampled_names: Collection[str]


@dataclass(kw_only=True)
class RoundLoop:
    """One run. `create_server_app` describes the attributes."""

    config: RoundConfig
    runner: RoundRunner
    min_clients: int
    pool: ClientPool
    store: StateStore
    sampler: ClientSampler
    monitor: RunMonitor
    history_guard: HistoryGuard
    get_pause_reason: Callable[[], WaitReason | None]
    list_enrolled_names: Callable[[], Collection[str]]
    _retry_count: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        self._broadcaster = ModelBroadcaster(
            self.pool, self.min_clients, self.history_guard.get_checkpoint
        )

    def run_rounds(self) -> None:
        """Return when `config.rounds`, the target or the end of the budgets ends a finite run."""
        while True:
            snapshot = self._wait_for_deliveries()
            if self._is_complete(snapshot):
                break
            busy_names = set(self.pool.pending_requests)
            reason = self._find_obstacle(snapshot) or self._try_round(snapshot)
            self.pool.report_clients()
            if reason is None:
                self._retry_count = 0
            elif reason.cause is WaitCause.BUDGETS_SPENT and self.config.rounds is not None:
                self.monitor.report_budgets_spent(
                    f"stopping after {snapshot.state.completed_rounds} of {self.config.rounds} "
                    f"rounds: {_BUDGETS_SPENT_DETAILS[self.config.privacy.mode]}"
                )
                break
            else:
                self.monitor.wait_for_retry(
                    reason, partial(self._detect_change, snapshot, busy_names)
                )
                self._retry_count += 1
        self._finish_deliveries()

    def _serve_clients(self) -> _Snapshot:
        """Collect background replies, and start the deliveries that are due. It does not wait."""
        # Verifying a client can start a hold or change the state, so those are read afterward.
        self.pool.refresh_clients()
        hold_detail = self.history_guard.get_hold_reason()
        state = self.store.load()
        online_clients = self.pool.online_clients
        if hold_detail:
            hold = WaitReason(WaitCause.ROSTER_UNCONFIRMED, hold_detail)
            return _Snapshot(state, hold, online_clients, ())
        sampled_names = self.sampler.sample_clients(
            list(online_clients),
            completed_rounds=state.completed_rounds,
            retry_count=self._retry_count,
        )
        self._broadcaster.start_deliveries(state, sampled_names)
        return _Snapshot(state, self.get_pause_reason(), online_clients, sampled_names)

    def _wait_for_deliveries(self) -> _Snapshot:
        """Wait for the clients that the next round should include to receive the model."""
        pool = self.pool
        report_time = pool.pacer.get_time() + _DELIVERY_REPORT_INTERVAL_SECONDS
        while True:
            snapshot = self._serve_clients()
            pool.pacer.start_try(snapshot.sampled_names, self._list_required_names(snapshot))
            if self._find_obstacle(snapshot) and not self._is_complete(snapshot):
                return snapshot
            requests = self._broadcaster.list_awaited_requests()
            if not pool.wait_for_replies(requests):
                return snapshot
            if pool.pacer.get_time() > report_time:
                report_time = pool.pacer.get_time() + _DELIVERY_REPORT_INTERVAL_SECONDS
                self.monitor.report_delivery(
                    f"sending model version {snapshot.state.version} to "
                    f"{_format_names([request.client_name for request in requests])}"
                )

    def _finish_deliveries(self) -> None:
        """Give the late clients the grace of a task to receive the run's last model."""
        pool = self.pool
        config = pool.pacer.config
        timeout = min(TASK_GRACE_FACTOR * config.grace_seconds, config.max_timeout)
        deadline = pool.pacer.get_time() + timeout
        while pool.pending_requests and (remaining := deadline - pool.pacer.get_time()) > 0:
            pool.wait_for_any_reply(remaining)
            self._serve_clients()
        pool.report_clients()
        if pool.pending_requests:
            self.monitor.report_delivery(
                f"stopping before {_format_names(pool.pending_requests)} received the last model"
            )

    def _detect_change(self, previous: _Snapshot, busy_names: set[str]) -> Change | None:
        """Serve the clients during a wait, and return what has changed since `previous`."""
        current = self._serve_clients()
        self.pool.report_clients()
        if current.state is not previous.state or current.hold != previous.hold:
            return Change.CONTROL
        is_any_free = not busy_names <= self.pool.pending_requests.keys()
        if is_any_free or current.online_clients != previous.online_clients:
            return Change.CLIENTS
        return None

    def _list_required_names(self, snapshot: _Snapshot) -> Collection[str]:
        """Return the presumed roster in `full_model` mode, whose members reject a partial sum."""
        if self.config.privacy.mode is not PrivacyMode.FULL_MODEL:
            return ()
        record = snapshot.state.last_round
        return record.participants if record else snapshot.sampled_names

    def _is_complete(self, snapshot: _Snapshot) -> bool:
        if snapshot.hold and snapshot.hold.cause is WaitCause.ROSTER_UNCONFIRMED:
            return False
        return is_run_complete(snapshot.state, self.config)

    def _find_obstacle(self, snapshot: _Snapshot) -> WaitReason | None:
        """Return why no round can start, even if all online clients have the model."""
        if snapshot.hold:
            return snapshot.hold
        if has_reached_target(snapshot.state, self.config):
            detail = f"paused at the target accuracy of {self.config.target_accuracy}"
            return WaitReason(WaitCause.TARGET_REACHED, detail)
        if len(snapshot.sampled_names) < self.min_clients:
            counts = f"{len(snapshot.sampled_names)} of the {self.min_clients} needed are online"
            return WaitReason(WaitCause.TOO_FEW_CLIENTS, f"waiting for sites: {counts}")
        return None

    def _try_round(self, snapshot: _Snapshot) -> WaitReason | None:
        """Run and commit a round, or return why that is not possible now."""
        pacer = self.pool.pacer
        clients = PacedClientManager(
            self.pool,
            snapshot.sampled_names,
            min_clients=self.min_clients,
            allow_dropouts=self.config.privacy.mode is not PrivacyMode.FULL_MODEL,
        )
        if len(clients.selected_names) < self.min_clients:
            self.pool.absence_reasons = clients.omitted_reasons
            detail = f"waiting for late sites: {_format_names(clients.omitted_reasons)}"
            return WaitReason(WaitCause.TOO_FEW_CLIENTS, detail)
        try:
            next_state = self.runner.run_round(snapshot.state, clients)
        except AttemptFailedError as error:
            dropouts = clients.dropouts
            self.pool.absence_reasons = {name: dropouts[name].detail for name in dropouts}
            codes = {dropout.code for dropout in dropouts.values()}
            if clients.omitted_reasons and codes & _COHORT_TOO_SMALL_CODES:
                pacer.request_inclusive_round()
            return self._explain_failure(snapshot, error)
        record = next_state.last_round
        assert record is not None
        self.pool.absence_reasons = record.dropouts
        pacer.finish_round(
            record.duration_seconds, has_omitted_clients=bool(clients.omitted_reasons)
        )
        if self.store.commit(next_state):
            self.monitor.report_round_completed(next_state)
        return None

    def _explain_failure(self, snapshot: _Snapshot, error: AttemptFailedError) -> WaitReason:
        prefix = f"round {snapshot.state.completed_rounds + 1} is waiting"
        if isinstance(error, ChargedAttemptFailedError):
            return WaitReason(WaitCause.CHARGED_ATTEMPT_FAILED, f"{prefix}: {error}")
        if not isinstance(error, BudgetsSpentError):
            return WaitReason(WaitCause.ATTEMPT_FAILED, f"{prefix}: {error}")
        known_names = {*snapshot.sampled_names, *self.list_enrolled_names()}
        if len(known_names - error.unavailable_names) >= self.min_clients:
            detail = f"{prefix} for offline or late sites, or for new labels: {error}"
            return WaitReason(WaitCause.TOO_FEW_CLIENTS, detail)
        return WaitReason(WaitCause.BUDGETS_SPENT, f"{prefix} for new labels: {error}")


def _format_names(names: Collection[str]) -> str:
    listed_names = ", ".join(sorted(names)[:_MAX_LISTED_CLIENTS])
    unlisted_count = len(names) - _MAX_LISTED_CLIENTS
    return f"{listed_names} and {unlisted_count} more" if unlisted_count > 0 else listed_names
