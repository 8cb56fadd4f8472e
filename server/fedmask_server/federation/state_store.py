"""Where the round loop keeps its state."""

import secrets
from dataclasses import dataclass
from typing import Protocol, override

from fedmask_server.federation.state import ServerState

_ATTEMPT_ID_BYTES = 16


def generate_attempt_id() -> str:
    """Return a random ID for `Offer.attempt_id`."""
    return secrets.token_hex(_ATTEMPT_ID_BYTES)


class StateStore(Protocol):
    """The storage of a run: a server directory, or memory in a simulation."""

    def load(self) -> ServerState:
        """Return the state to continue from, which the operator may have rolled back."""

    def create_attempt_id(self) -> str:
        """Return an attempt ID that has never been used."""

    def commit(self, state: ServerState) -> bool:
        """Store a round's result. Return False, and discard it, after a rollback since `load`."""


@dataclass
class MemoryStateStore(StateStore):
    """A store that keeps only the latest state, in memory."""

    state: ServerState

    @override
    def load(self) -> ServerState:
        return self.state

    @override
    def create_attempt_id(self) -> str:
        return generate_attempt_id()

    @override
    def commit(self, state: ServerState) -> bool:
        self.state = state
        return True
