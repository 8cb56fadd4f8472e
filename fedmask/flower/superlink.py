"""The SuperLink of a deployed server: a Flower grid whose nodes connect through the Fleet API.

Flower's Control and Runtime APIs, with which a caller could run code, do not exist here. The state
is in memory: only the server directory survives a restart.
"""

import secrets
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from functools import lru_cache
from typing import override

from flwr.app import Message, RecordDict
from flwr.app.message import make_message
from flwr.proto.node_pb2 import NodeInfo
from flwr.supercore.run import Run
from starlette.requests import Request
from starlette.responses import Response

from fedmask.flower.authentication import get_claimed_key
from fedmask.flower.chunks import Chunk, encode_manifest, split_into_chunks
from fedmask.flower.fleet_api import (
    MAX_INLINE_BYTES,
    OFFLINE_TIMEOUT_SECONDS,
    Envelope,
    get_body_parts,
)
from fedmask.flower.fleet_app import FleetApp
from fedmask.flower.grids import BaseGrid
from fedmask.flower.link_state import Delivery, LinkState
from fedmask.flower.messages import set_message_id
from fedmask.flower.version_1 import parse_content

_RUN_ID = 1
_OFFLINE_CHECK_INTERVAL_SECONDS = 1  # No event marks the moment at which a node times out.


class SuperLink(BaseGrid):
    """The handler of the sites' requests, and a thread-safe grid for the ServerApp.

    Args:
        long_poll_timeout: The seconds for which a request for messages waits if there are none.
        offline_timeout: The seconds after its last request at which a site counts as offline.
    """

    def __init__(
        self, *, long_poll_timeout: float = 5, offline_timeout: float = OFFLINE_TIMEOUT_SECONDS
    ) -> None:
        super().__init__(Run.create_empty(_RUN_ID))
        self._state = LinkState(offline_timeout)
        self._fleet_app = FleetApp(self._state, long_poll_timeout)
        self._sync_lock = threading.Lock()

    def close(self) -> None:
        """End all long polls, so that the listener can shut down."""
        self._fleet_app.close()

    def sync_clients(self, get_public_keys: Callable[[], Mapping[str, bytes]]) -> None:
        """Register the clients that `get_public_keys` returns by name, and unregister all others.

        It is called under a lock, so that an outdated result cannot overwrite a newer one.
        """
        with self._sync_lock:
            self._state.set_clients(get_public_keys())

    def list_online_names(self) -> list[str]:
        """Return the sorted names of the connected clients."""
        return sorted(node.name for node in self.get_nodes())

    def find_claimed_node(self, headers: Mapping[str, str]) -> int | None:
        """Return the ID of the registered node whose key is in `headers`, unauthenticated."""
        node = self._state.find_node_by_key(get_claimed_key(headers))
        return node.info.node_id if node else None

    async def handle_request(self, request: Request) -> Response:
        """Authenticate and handle a request to a `FleetPath`."""
        return await self._fleet_app.handle_request(request)

    @override
    def get_nodes(self) -> Iterable[NodeInfo]:
        return [node.info for node in self._state.list_nodes() if node.is_online]

    @override
    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        message_ids = []
        for message in messages:
            message_id = secrets.token_hex(16)
            set_message_id(message, message_id)
            self._state.add_delivery(_create_delivery(message))
            message_ids.append(message_id)
        return message_ids

    @override
    def pull_messages(self, message_ids: Iterable[str]) -> Iterator[Message]:
        for message_id in self._state.list_answered_ids(set(message_ids)):
            if delivery := self._state.pop_answered(message_id):
                # The sender is the request's recipient, whatever the reply's metadata claims.
                yield Message(_read_reply(delivery), reply_to=delivery.message)

    @override
    def wait_for_replies(self, message_ids: Set[str], timeout: float) -> None:
        self._state.wait_for_replies(message_ids, min(timeout, _OFFLINE_CHECK_INTERVAL_SECONDS))

    @override
    def select_answerable(self, message_ids: Set[str]) -> set[str]:
        return self._state.select_answerable(message_ids)

    @override
    def discard_messages(self, message_ids: Iterable[str]) -> None:
        self._state.discard_messages(message_ids)


def _create_delivery(message: Message) -> Delivery:
    head, payload = get_body_parts(message.content)
    if len(head) + len(payload) <= MAX_INLINE_BYTES:
        return Delivery(message)
    head_chunks = _split_head(head)
    head_size = sum(len(chunk.data) for chunk in head_chunks)
    chunks = head_chunks + _split_payload(payload)
    envelope = Envelope(head_size, head_size + len(payload), encode_manifest(chunks))
    return Delivery(make_message(message.metadata, envelope.to_content()), chunks)


# The recipients of a broadcast share one header and one payload, which are then hashed once.
@lru_cache(maxsize=2)
def _split_head(head: str) -> list[Chunk]:
    return split_into_chunks(head.encode())


_split_payload = lru_cache(maxsize=2)(split_into_chunks)


def _read_reply(delivery: Delivery) -> RecordDict:
    """Return a reply's content. If its body is incomplete, it fails validation later."""
    assert delivery.reply is not None
    content = parse_content(delivery.reply)
    envelope = Envelope.from_content(content)
    if envelope and envelope.body_size == len(delivery.reply_body):
        return envelope.restore_content(delivery.reply_body)
    return content
