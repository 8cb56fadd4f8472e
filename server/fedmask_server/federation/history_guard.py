"""What keeps a server that was restored from an old copy from acting on its outdated state."""

from collections.abc import Mapping

from fedmask.federation.checkpoint import Checkpoint
from fedmask.flower.transport import OnlineClient


class HistoryGuard:
    """The round loop's view of the guard. These defaults, for simulation, restrict nothing.

    No method blocks, or sends a message.
    """

    def select_verified(self, clients: Mapping[str, OnlineClient]) -> dict[str, OnlineClient]:
        """Return the `clients` whose checkpoint has been checked since they connected.

        No other client may be sent a model or an offer.
        """
        return dict(clients)

    def get_hold_reason(self) -> str | None:
        """Return why nothing may be trained or published now, as text for the operator."""
        return None

    def get_checkpoint(self) -> Checkpoint | None:
        """Return the current checkpoint, for `Publish.checkpoint`."""
        return None
