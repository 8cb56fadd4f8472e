"""Sending requests to clients by name, and tracking which of them drop out."""

from collections.abc import Collection, Iterator, Mapping
from enum import Enum, auto
from typing import NamedTuple

from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask.federation.messages import ProtocolMessage, Rejected, Reply
from fedmask.flower.transport import GridTransport

type RawReply = ProtocolMessage | RequestRejectedError | None
"""A reply, the error of one that cannot be decoded, or None if there is no reply."""


class DropoutReason(Enum):
    """Why a client did not complete an attempt."""

    NO_REPLY = auto()
    OMITTED = auto()  # it was busy or late before the attempt
    REJECTED = auto()
    MALFORMED_REPLY = auto()
    UNEXPECTED_REPLY = auto()
    INVALID_ROUND_KEYS = auto()
    INVALID_SHARES = auto()
    INVALID_SIGNATURE = auto()
    INVALID_PAYLOAD_SIZE = auto()


class Dropout(NamedTuple):
    """A reason, with text for the operator. `code` is set if either side rejected a message."""

    reason: DropoutReason
    detail: str
    code: RejectionCode | None = None


class ClientReply[R](NamedTuple):
    """A well-formed reply of the expected type."""

    client_name: str
    header: R
    payload: bytes


class ClientManager:
    """The clients of one or more attempts: initially, all that are online.

    Args:
        transport: The connection to the clients.
        timeout: The seconds to wait for the replies to one request, or None for no limit.

    Attributes:
        selected_names: The sorted names of the clients that take part.
        dropouts: The latest dropout of each client that has had one, by name.
        uploaded_bytes: The total size of the well-formed replies so far.
    """

    def __init__(self, transport: GridTransport, timeout: float | None = None) -> None:
        self._transport = transport
        self._timeout = timeout
        self.online_clients = transport.list_online_clients()
        self.selected_names = list(self.online_clients)
        self.dropouts: dict[str, Dropout] = {}
        self.uploaded_bytes = 0

    def select_clients(self, names: Collection[str]) -> None:
        """Limit the participants to `names`, which must be online."""
        self.selected_names = sorted(names)

    def send_requests[R: Reply](
        self, requests: Mapping[str, ProtocolMessage], reply_type: type[R]
    ) -> Iterator[ClientReply[R]]:
        """Send `requests` by client name, and yield each reply of `reply_type` as it arrives.

        When the iterator is exhausted, all other recipients are in `dropouts`.
        """
        for name, reply in self._exchange_messages(requests):
            if reply is None:
                self.dropouts[name] = Dropout(DropoutReason.NO_REPLY, "did not answer")
                continue
            if isinstance(reply, RequestRejectedError):
                self.dropouts[name] = Dropout(DropoutReason.MALFORMED_REPLY, str(reply), reply.code)
                continue
            self.uploaded_bytes += reply.size_bytes
            header = reply.header
            if isinstance(header, reply_type):
                yield ClientReply(name, header, reply.payload)
            elif isinstance(header, Rejected):
                self.dropouts[name] = Dropout(DropoutReason.REJECTED, header.reason, header.code)
            else:
                self.dropouts[name] = Dropout(
                    DropoutReason.UNEXPECTED_REPLY, f"sent an unexpected '{header.kind}' reply"
                )

    def broadcast_request[R: Reply](
        self, names: Collection[str], request: ProtocolMessage, reply_type: type[R]
    ) -> dict[str, R]:
        """Send one request to `names`, and return the headers of the replies, in arrival order."""
        replies = self.send_requests(dict.fromkeys(names, request), reply_type)
        return {reply.client_name: reply.header for reply in replies}

    def _exchange_messages(
        self, requests: Mapping[str, ProtocolMessage]
    ) -> Iterator[tuple[str, RawReply]]:
        """Send `requests`, and yield the recipients' names with their replies."""
        pending_names = {self.online_clients[name].node_id: name for name in requests}
        requests_by_node = {node_id: requests[name] for node_id, name in pending_names.items()}
        for node_id, reply in self._transport.exchange_messages(requests_by_node, self._timeout):
            yield pending_names.pop(node_id), reply
        for name in pending_names.values():
            yield name, None
