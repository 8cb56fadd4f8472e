"""The `RunMonitor` of simulated federations."""

from collections.abc import Callable, Mapping
from typing import override

from fedmask.common.errors import FedmaskError
from fedmask.common.logging import logger
from fedmask.flower.grids import SimulatedGrid
from fedmask_server.federation.monitor import Change, ClientReport, RunMonitor, WaitReason
from fedmask_server.federation.state import ServerState

MAX_RETRIES = 50

type RoundCallback = Callable[[ServerState, SimulatedGrid], None]


class RoundFailedError(FedmaskError):
    """A simulated round failed without any dropout, or failed `MAX_RETRIES` retries."""


class SimulationMonitor(RunMonitor):
    """Retries at once, and only if sampling other dropouts can change the outcome.

    Args:
        grid: The run's grid.
        on_round: Called after each completed round.
        warn_if_budgets_end: Whether the run was expected to reach `rounds`.
    """

    def __init__(
        self, grid: SimulatedGrid, on_round: RoundCallback | None, *, warn_if_budgets_end: bool
    ) -> None:
        self._grid = grid
        self._on_round = on_round
        self._warn_if_budgets_end = warn_if_budgets_end
        self._retry_count = 0
        self._completed_rounds = 0

    @override
    def report_round_started(self, round_number: int) -> None:
        pass

    @override
    def report_round_completed(self, state: ServerState) -> None:
        self._retry_count = 0
        self._completed_rounds = state.completed_rounds
        if self._on_round:
            self._on_round(state, self._grid)

    @override
    def report_delivery(self, detail: str) -> None:
        pass

    @override
    def report_clients(self, reports: Mapping[str, ClientReport]) -> None:
        pass

    @override
    def report_budgets_spent(self, detail: str) -> None:
        if not self._completed_rounds:
            raise RoundFailedError("the clients' privacy budgets allow no step", "raise epsilon")
        if self._warn_if_budgets_end:
            logger.warning(
                "Stopping after round %d: the clients' privacy budgets are spent",
                self._completed_rounds,
            )

    @override
    def wait_for_retry(
        self, reason: WaitReason, detect_change: Callable[[], Change | None]
    ) -> None:
        self._retry_count += 1
        if not self._grid.dropouts or self._retry_count > MAX_RETRIES:
            raise RoundFailedError(reason.detail)
