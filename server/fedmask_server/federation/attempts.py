"""The aggregation attempts of one round, and the tally of their dropouts and uploads."""

from collections.abc import Callable
from dataclasses import dataclass, field

from fedmask.common.hashing import compute_sha256
from fedmask.federation.errors import RejectionCode
from fedmask.federation.messages import Offer, TaskConfig
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.federation.vectors import QuantizedVector
from fedmask_server.federation.aggregation import (
    AggregationRequest,
    AggregationResult,
    Aggregator,
    AttemptFailedError,
)
from fedmask_server.federation.client_manager import ClientManager
from fedmask_server.federation.state import ServerState

_BUDGET_CODES = {RejectionCode.PRIVACY_BUDGET_EXHAUSTED, RejectionCode.NO_NEW_LABELS}
_UNAVAILABLE_CODES = {*_BUDGET_CODES, RejectionCode.TOO_FEW_LABELS, RejectionCode.ROSTER_INCOMPLETE}
_COHORT_POLICY_CODES = {
    RejectionCode.INVALID_THRESHOLD,
    RejectionCode.PEER_KEY_CHANGED,
    RejectionCode.PEER_NOT_ALLOWED,
}


class BudgetsSpentError(AttemptFailedError):
    """Too few of the selected clients can train before they get new labels.

    Attributes:
        unavailable_names: The clients that have spent their budget, have too few labels, or
            need the missing members of their roster.
    """

    def __init__(self, cause: str, unavailable_names: set[str]) -> None:
        super().__init__(cause)
        self.unavailable_names = unavailable_names


class ChargedAttemptFailedError(AttemptFailedError):
    """An attempt failed after its task had started, so the clients have been charged for it."""


@dataclass(kw_only=True)
class AttemptRunner:
    """Runs the attempts of the round that follows `state`.

    Attributes:
        create_attempt_id: Returns an unused ID for each offer.
        on_quorum: Called with the round number when enough clients have accepted an offer.
        dropouts: Why each client last dropped out of an attempt, by name, unless it then took
            part in that attempt's retry.
        uploaded_bytes: The size of all replies so far.
    """

    state: ServerState
    privacy_mode: PrivacyMode
    aggregator: Aggregator
    create_attempt_id: Callable[[], str]
    on_quorum: Callable[[int], None]
    dropouts: dict[str, str] = field(default_factory=dict, init=False)
    uploaded_bytes: int = field(default=0, init=False)
    _retried_names: set[str] = field(default_factory=set, init=False)

    def run_attempt(
        self,
        clients: ClientManager,
        task_config: TaskConfig,
        payload: bytes,
        accumulator: QuantizedVector,
        *,
        keep_individual: bool = False,
    ) -> AggregationResult:
        """Sum the clients' results of one task. `clients.dropouts` then has only this attempt's.

        Clients whose policy rejects the cohort still raise its threshold. If the attempt fails
        before the task starts, they are deselected and it is repeated, provided enough remain.

        Raises:
            AttemptFailedError: Too few clients completed the attempt. A subclass may say why.
        """
        offer = Offer(
            attempt_id=self.create_attempt_id(),
            round_number=self.state.completed_rounds + 1,
            aggregation_mode=self.aggregator.mode,
            privacy_mode=self.privacy_mode,
            model=self.state.model_config,
            model_sha256=compute_sha256(payload),
            task_config=task_config,
        )
        has_task_started = False

        def report_quorum() -> None:
            nonlocal has_task_started
            has_task_started = True
            self.on_quorum(offer.round_number)

        request = AggregationRequest(
            offer, payload, accumulator, keep_individual=keep_individual, on_quorum=report_quorum
        )
        clients.dropouts.clear()
        initial_uploaded_bytes = clients.uploaded_bytes
        try:
            result = self.aggregator.aggregate(clients, request)
        except AttemptFailedError as error:
            self._retried_names |= clients.dropouts.keys()
            self._raise_if_budgets_are_spent(clients, error)
            if has_task_started:
                raise ChargedAttemptFailedError(error.cause, error.remedy) from None
            rejecting_names = _select_dropouts(clients, _COHORT_POLICY_CODES)
            remaining_names = set(clients.selected_names) - clients.dropouts.keys()
            if not rejecting_names or len(remaining_names) < self.aggregator.min_clients:
                raise
        else:
            for name in self._retried_names.intersection(result.participants):
                del self.dropouts[name]
            self._retried_names.clear()
            return result
        finally:
            self.uploaded_bytes += clients.uploaded_bytes - initial_uploaded_bytes
            self.dropouts |= {name: dropout.detail for name, dropout in clients.dropouts.items()}
        clients.select_clients(set(clients.selected_names) - rejecting_names)
        return self.run_attempt(
            clients, task_config, payload, accumulator, keep_individual=keep_individual
        )

    def _raise_if_budgets_are_spent(
        self, clients: ClientManager, error: AttemptFailedError
    ) -> None:
        spent = _select_dropouts(clients, _BUDGET_CODES)
        unavailable = _select_dropouts(clients, _UNAVAILABLE_CODES)
        if spent and len(clients.selected_names) - len(unavailable) < self.aggregator.min_clients:
            raise BudgetsSpentError(error.cause, unavailable) from None


def _select_dropouts(clients: ClientManager, codes: set[RejectionCode]) -> set[str]:
    """Return the names of the clients that dropped out with one of `codes`."""
    return {name for name, dropout in clients.dropouts.items() if dropout.code in codes}
