"""The training phase of a round, which each privacy mode implements."""

from typing import NamedTuple, Protocol

from fedmask.common.arrays import StateDict
from fedmask_server.federation.client_manager import ClientManager


class TrainingResult(NamedTuple):
    """A candidate before the gates.

    Attributes:
        weights: The candidate.
        strategy_state: The strategy's state for the next round.
        participants: The sorted names of the clients that contributed.
        mean_weight: The participants' mean weight, from 0 to 1.
        step_count: The number of sums that `weights` results from.
        rejection: Why the candidate must not be used, if a sum was implausible.
    """

    weights: StateDict
    strategy_state: StateDict
    participants: list[str]
    mean_weight: float = 1
    step_count: int = 1
    rejection: str | None = None


class RoundTrainer(Protocol):
    """Computes the candidate of one round."""

    def train(self, clients: ClientManager) -> TrainingResult:
        """Return the candidate, or raise `AttemptFailedError`."""
