"""How the round loop reports its progress, and waits when it cannot run a round."""

from collections.abc import Callable, Mapping
from enum import Enum, StrEnum, auto
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:  # `status` needs WaitCause, and starts faster without NumPy.
    from fedmask_server.federation.state import ServerState


class WaitCause(StrEnum):
    """Why no round can be completed at the moment."""

    ROSTER_UNCONFIRMED = auto()
    PAUSED = auto()
    OUTSIDE_SCHEDULE = auto()
    TARGET_REACHED = auto()
    TOO_FEW_CLIENTS = auto()
    BUDGETS_SPENT = auto()  # too few clients can train before they get new labels
    ATTEMPT_FAILED = auto()
    CHARGED_ATTEMPT_FAILED = auto()  # each retry spends more of the clients' budgets


class WaitReason(NamedTuple):
    """A cause for programs, and a complete description for the user."""

    cause: WaitCause
    detail: str


class Change(Enum):
    """What has changed during a wait."""

    CLIENTS = auto()  # one has connected, disconnected, or answered a late request
    CONTROL = auto()  # a rollback, or the start or end of a pause or a hold


class ClientReport(NamedTuple):
    """What the round loop knows about a client. A field is None if it is unknown or does not apply.

    Attributes:
        software_version: The client's version of fedmask.
        model_version: The latest published model that it has acknowledged.
        late_reason: How it is behind its peers.
        absence_reason: Why it did not complete the latest try at a round.
    """

    software_version: str | None = None
    model_version: int | None = None
    late_reason: str | None = None
    absence_reason: str | None = None


class RunMonitor(Protocol):
    """Receives the events of the round loop."""

    def report_round_started(self, round_number: int) -> None:
        """Record that enough clients have accepted an offer of this round."""

    def report_round_completed(self, state: "ServerState") -> None:
        """Record that a round has been committed, with `state` as its result."""

    def report_delivery(self, detail: str) -> None:
        """Record that the loop waits for clients to receive the model, or has given up."""

    def report_clients(self, reports: Mapping[str, ClientReport]) -> None:
        """Record the report of each online client, by name."""

    def report_budgets_spent(self, detail: str) -> None:
        """Record that the run ends before `rounds`, because too few clients have budget left."""

    def wait_for_retry(
        self, reason: WaitReason, detect_change: Callable[[], Change | None]
    ) -> None:
        """Return when the loop should try again, or raise to end the run.

        Call `detect_change` regularly during a wait, because it also delivers the model.
        """
