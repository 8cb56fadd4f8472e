"""Choosing the clients that take part in a round."""

from collections.abc import Collection, Sequence
from typing import Protocol, override


class ClientSampler(Protocol):
    """Selects the clients before each try at a round."""

    def sample_clients(
        self, online_names: Sequence[str], *, completed_rounds: int, retry_count: int
    ) -> Collection[str]:
        """Return a subset of the sorted `online_names`. `retry_count` is 0 for a new round."""


class AllClientsSampler(ClientSampler):
    """Selects every client that is online, as a deployed server does."""

    @override
    def sample_clients(
        self, online_names: Sequence[str], *, completed_rounds: int, retry_count: int
    ) -> Collection[str]:
        return online_names
