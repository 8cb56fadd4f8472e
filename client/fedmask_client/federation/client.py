"""The parts of a client, which a deployment and a simulation each supply."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Protocol

from fedmask.common.arrays import StateDict
from fedmask.data.face_crops import FaceCrops
from fedmask.federation.messages import Offer, ProtocolMessage, Publish, StoredHistory, SyncHistory
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.federation.vectors import QuantizedVector
from fedmask_client.federation.aggregation import ClientAggregator
from fedmask_client.federation.state import ClientState


class ClientDataset(Protocol):
    """A client's labeled faces. A group is the faces of one image or track."""

    def load_training_faces(self, max_groups: int | None = None) -> FaceCrops:
        """Return the training faces. It may return only a random sample of `max_groups` groups."""

    def load_evaluation_faces(self) -> FaceCrops:
        """Return the faces that are never trained on."""

    def get_training_size(self) -> tuple[int, int]:
        """Return the number of training faces, and the number of their groups."""


class TaskRequest(NamedTuple):
    """An accepted offer's task.

    Attributes:
        offer: The offer.
        payload_state: The finite weights whose digest the offer names.
        client_count: The size of the signed cohort, which determines the quantization scale.
        client_state: What the client remembers between messages.
    """

    offer: Offer
    payload_state: StateDict
    client_count: int
    client_state: ClientState


class ClientTasks(Protocol):
    """What a client computes on its data in one privacy mode."""

    privacy_mode: ClassVar[PrivacyMode]

    def check_offer(self, offer: Offer) -> None:
        """Raise `RequestRejectedError` to decline `offer`, before the key exchange."""

    def run_task(self, request: TaskRequest) -> QuantizedVector:
        """Return the contribution. It may raise `RequestRejectedError` only before it uses data."""


class ClientHooks:
    """Callbacks of the ClientApp. These defaults, for simulation, accept all and store nothing."""

    def check_offer(self, offer: Offer) -> None:
        """Raise `RequestRejectedError` to decline `offer`, in any privacy mode."""

    def on_contributed(self, offer: Offer) -> None:
        """Handle the end of the task of `offer`."""

    def on_published(self, header: Publish, payload: bytes) -> None:
        """Handle a published model, or raise `RequestRejectedError` if it is invalid."""

    def on_sync_history(self, header: SyncHistory) -> ProtocolMessage:
        """Return the reply to `header`."""
        return ProtocolMessage(StoredHistory())

    def on_reply(self, reply: ProtocolMessage) -> None:
        """Handle a reply, before it is sent."""


@dataclass(frozen=True, kw_only=True)
class Client:
    """One participant of the protocol.

    Attributes:
        intercept_request: Replies to a request that is no part of training, or returns None.
    """

    name: str
    aggregator: ClientAggregator
    tasks: ClientTasks
    hooks: ClientHooks = field(default_factory=ClientHooks)
    intercept_request: Callable[[ProtocolMessage], ProtocolMessage | None] = lambda _: None
