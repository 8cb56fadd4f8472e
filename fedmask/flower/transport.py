"""Exchanging protocol messages over a deployed or simulated grid."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from flwr.app import Message
from flwr.serverapp import Grid

from fedmask.federation.errors import RequestRejectedError
from fedmask.federation.messages import ProtocolMessage, serialize_header
from fedmask.flower.grids import BaseGrid
from fedmask.flower.messages import Sender, create_content, create_instruction, decode_message


class OnlineClient(NamedTuple):
    """A connected client. `connected_at` changes whenever it reconnects."""

    node_id: int
    public_key: bytes
    connected_at: str


class GridTransport:
    """The server's view of a grid, without Flower's types."""

    def __init__(self, grid: Grid) -> None:
        assert isinstance(grid, BaseGrid)
        self._grid = grid

    def list_online_clients(self) -> dict[str, OnlineClient]:
        """Return the connected clients by name, in sorted order."""
        nodes = sorted(self._grid.get_nodes(), key=lambda node: node.name)
        return {
            node.name: OnlineClient(node.node_id, node.public_key, node.last_activated_at)
            for node in nodes
        }

    def send_messages(self, requests: Mapping[int, ProtocolMessage]) -> dict[int, str]:
        """Queue `requests` without waiting, and return their request IDs. Both are by node ID.

        A node handles its requests one at a time, in order. A request is kept until
        `collect_replies` has yielded it, or `withdraw_requests` is called.
        """
        request_ids = self._grid.push_messages(self._create_instructions(requests))
        return dict(zip(requests, request_ids, strict=True))

    def collect_replies(
        self, request_ids: Collection[str]
    ) -> Iterator[tuple[str, ProtocolMessage | RequestRejectedError | None]]:
        """Yield each request that has ended, with its reply, without waiting for the others.

        A reply that cannot be decoded is yielded as the error. None stands for a lost request:
        its node has gone offline or reconnected, or it has been withdrawn or collected before.
        """
        unanswered_ids = set(request_ids)
        for message in self._grid.pull_messages(set(unanswered_ids)):
            request_id = message.metadata.reply_to_message_id
            unanswered_ids.remove(request_id)
            yield request_id, _decode_reply(message)
        for request_id in sorted(unanswered_ids - self._grid.select_answerable(unanswered_ids)):
            yield request_id, None

    def wait_for_replies(self, request_ids: Collection[str], timeout: float) -> None:
        """Return when one of the requests ends, or earlier, and within `timeout` seconds."""
        self._grid.wait_for_replies(set(request_ids), timeout)

    def withdraw_requests(self, request_ids: Collection[str]) -> None:
        """Discard requests and their replies. A node stops a transfer, but finishes its task."""
        self._grid.discard_messages(request_ids)

    def exchange_messages(
        self, requests: Mapping[int, ProtocolMessage], timeout: float | None
    ) -> Iterator[tuple[int, ProtocolMessage | RequestRejectedError]]:
        """Send `requests` by node ID, and yield each reply with its node ID as it arrives.

        A reply that cannot be decoded is yielded as the error. Nodes that go offline, or do not
        reply within `timeout` seconds, are omitted.
        """
        instructions = self._create_instructions(requests)
        for message in self._grid.send_and_receive(instructions, timeout=timeout):
            yield message.metadata.src_node_id, _decode_reply(message)

    def _create_instructions(self, requests: Mapping[int, ProtocolMessage]) -> list[Message]:
        # The recipients of a broadcast share one header, which is then serialized once.
        headers = {id(request.header): request.header for request in requests.values()}
        heads = {key: serialize_header(header) for key, header in headers.items()}
        run_id = self._grid.run.run_id
        return [
            create_instruction(create_content(heads[id(header)], payload), run_id, node_id)
            for node_id, (header, payload) in requests.items()
        ]


def _decode_reply(message: Message) -> ProtocolMessage | RequestRejectedError:
    try:
        return decode_message(message, Sender.CLIENT)
    except RequestRejectedError as error:
        return error
