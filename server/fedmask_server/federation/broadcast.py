"""Delivering the published model to the clients, in the background."""

from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

from fedmask.federation.checkpoint import Checkpoint
from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask.federation.messages import ProtocolMessage, Publish, Received
from fedmask.models.serialization import serialize_state
from fedmask_server.federation.client_manager import RawReply
from fedmask_server.federation.client_pool import ClientPool, PendingRequest
from fedmask_server.federation.stage import Stage
from fedmask_server.federation.state import ServerState

_RESEND_DELAY_SECONDS = 30
_INCOMPATIBLE_VERSION = "incompatible"


class _Delivery(NamedTuple):
    connected_at: str
    version: int
    abandoned_rounds: object  # After a rollback, a site accepts a version that it had rejected.


class _LostDelivery(NamedTuple):
    delivery: _Delivery
    lost_at: float


class ModelBroadcaster:
    """Sends each version once per connection, also to clients that have no labels to train on.

    A busy client skips the versions that are replaced before it is free. A lost delivery is
    repeated at the next connection, or after a delay. No round waits for the repetition, because
    a client whose link keeps failing would never let it start.

    Args:
        pool: The connected clients.
        min_clients: The smallest cohort.
        get_checkpoint: Returns the value of `Publish.checkpoint`.
    """

    def __init__(
        self, pool: ClientPool, min_clients: int, get_checkpoint: Callable[[], Checkpoint | None]
    ) -> None:
        self._pool = pool
        self._min_clients = min_clients
        self._get_checkpoint = get_checkpoint
        self._deliveries: dict[str, _Delivery] = {}
        self._lost_deliveries: dict[str, _LostDelivery] = {}
        self._version: int | None = None
        self._stage: Stage | None = None

    def start_deliveries(self, state: ServerState, names: Collection[str]) -> None:
        """Send the published model to each of `names` that is free and may not have it."""
        pool = self._pool
        if self._stage is None or self._version != state.version:
            self._version = state.version
            self._stage = Stage(f"downloading model version {state.version}", self._min_clients)
        checkpoint = self._get_checkpoint()
        abandoned_rounds = checkpoint.abandoned_rounds if checkpoint else None
        deliveries = {
            name: _Delivery(pool.online_clients[name].connected_at, state.version, abandoned_rounds)
            for name in names
        }
        recipients = [name for name, delivery in deliveries.items() if self._is_due(name, delivery)]
        if not recipients:
            return
        header = Publish(version=state.version, model=state.model_config, checkpoint=checkpoint)
        request = ProtocolMessage(header, serialize_state(state.published))
        on_reply = partial(self._record_delivery, deliveries)
        pool.send_requests(self._stage, dict.fromkeys(recipients, request), on_reply)

    def list_awaited_requests(self) -> list[PendingRequest]:
        """Return the current version's deliveries, and all requests of the awaited clients."""
        return [
            request
            for name, request in self._pool.pending_requests.items()
            if (request.stage is self._stage or name in self._pool.pacer.awaited_names)
            and not self._has_lost_current_version(name)
        ]

    def _is_due(self, name: str, delivery: _Delivery) -> bool:
        if name in self._pool.pending_requests or self._deliveries.get(name) == delivery:
            return False
        lost = self._lost_deliveries.get(name)
        if lost is None or lost.delivery != delivery:
            return True
        return self._pool.pacer.get_time() >= lost.lost_at + _RESEND_DELAY_SECONDS

    def _has_lost_current_version(self, name: str) -> bool:
        lost = self._lost_deliveries.get(name)
        return lost is not None and lost.delivery.version == self._version

    def _record_delivery(
        self, deliveries: dict[str, _Delivery], name: str, reply: RawReply
    ) -> None:
        if reply is None:
            now = self._pool.pacer.get_time()
            self._lost_deliveries[name] = _LostDelivery(deliveries[name], now)
            return
        self._lost_deliveries.pop(name, None)
        self._deliveries[name] = deliveries[name]  # A rejection would only recur.
        if isinstance(reply, RequestRejectedError):
            if reply.code is RejectionCode.PROTOCOL_MISMATCH:
                self._pool.software_versions[name] = _INCOMPATIBLE_VERSION
        elif isinstance(reply.header, Received):
            self._pool.software_versions[name] = reply.header.software_version
            self._pool.model_versions[name] = deliveries[name].version
