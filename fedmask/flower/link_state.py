"""The server's in-memory record of its nodes, and of the messages in transit.

Flower's link state scans every stored message for each request, and expires an upload after
180 s. Here each node has its own queue, and only the sender of a message decides when to give up.
"""

import secrets
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import UTC, datetime

from flwr.app import Message
from flwr.proto import message_pb2
from flwr.proto.node_pb2 import NodeInfo

from fedmask.federation.messages import MAX_MESSAGE_BYTES
from fedmask.flower.chunks import Chunk

_MIN_NODE_ID = 2  # Flower reserves the lower ones.


@dataclass(eq=False)
class Delivery:
    """A message to a node, and as much of its reply as has arrived.

    Attributes:
        message: The instruction. If it is large, its content is an envelope.
        chunks: The body that the envelope describes.
        is_pulled: Whether the node has received `message`.
        reply_body: The uploaded start of a large reply's body.
        reply: The reply, which the node sends after its body.
    """

    message: Message
    chunks: Sequence[Chunk] = ()
    is_pulled: bool = False
    reply_body: bytearray = field(default_factory=bytearray)
    reply: message_pb2.Message | None = None

    def add_reply_range(self, offset: int, data: bytes) -> None:
        """Extend `reply_body`. A repeated range is ignored, and a gap raises `ValueError`."""
        received_bytes = len(self.reply_body)
        if not 0 <= offset <= received_bytes or offset + len(data) > MAX_MESSAGE_BYTES:
            raise ValueError(f"offset {offset} is invalid after {received_bytes} bytes")
        self.reply_body += data[received_bytes - offset :]


@dataclass(eq=False)
class LinkNode:
    """A registered node.

    Attributes:
        info: Flower's description. `last_activated_at` changes with each connection.
        online_until: When it goes offline by the monotonic clock. None unless it is activated.
        queue: Its unanswered deliveries by message ID, oldest first.
        wake_up_callbacks: End the waits of its long polls.
    """

    info: NodeInfo
    online_until: float | None = None
    queue: dict[str, Delivery] = field(default_factory=dict)
    wake_up_callbacks: set[Callable[[], None]] = field(default_factory=set)

    @property
    def is_online(self) -> bool:
        """Whether it is activated, and has made a request recently."""
        return self.online_until is not None and time.monotonic() < self.online_until

    def wake_up(self) -> None:
        """Make its long polls check the state again."""
        for callback in list(self.wake_up_callbacks):
            callback()


class LinkState:
    """Thread-safe. A node is offline `offline_timeout` seconds after its last request."""

    def __init__(self, offline_timeout: float) -> None:
        self._offline_timeout = offline_timeout
        self._changed = threading.Condition()  # Its lock is reentrant, and guards everything.
        self._nodes: dict[int, LinkNode] = {}
        self._nodes_by_key: dict[bytes, LinkNode] = {}
        self._recipients: dict[str, LinkNode] = {}  # by the ID of an unanswered message
        self._answered: dict[str, Delivery] = {}

    def set_clients(self, public_keys: Mapping[str, bytes]) -> None:
        """Register the clients with these names and keys, and unregister all others."""
        with self._changed:
            for key, node in list(self._nodes_by_key.items()):
                if public_keys.get(node.info.name) != key:
                    self.deactivate_node(node)
                    del self._nodes_by_key[key], self._nodes[node.info.node_id]
            for name, key in public_keys.items():
                if key not in self._nodes_by_key:
                    # A site detects a restart of the server by its changed ID.
                    node_id = _MIN_NODE_ID + secrets.randbits(62)
                    node = LinkNode(NodeInfo(node_id=node_id, name=name, public_key=key))
                    self._nodes[node_id] = self._nodes_by_key[key] = node

    def find_node(self, node_id: int) -> LinkNode | None:
        """Return the registered node with this ID."""
        return self._nodes.get(node_id)

    def find_node_by_key(self, public_key: bytes) -> LinkNode | None:
        """Return the registered node with this public key."""
        return self._nodes_by_key.get(public_key)

    def list_nodes(self) -> list[LinkNode]:
        """Return all registered nodes."""
        with self._changed:
            return list(self._nodes.values())

    def activate_node(self, node: LinkNode) -> None:
        """Start a connection, and discard the unanswered messages of the previous one."""
        with self._changed:
            if node.info.node_id in self._nodes:
                node.info.last_activated_at = datetime.now(UTC).isoformat()
                self.deactivate_node(node)
                node.online_until = time.monotonic() + self._offline_timeout

    def deactivate_node(self, node: LinkNode) -> None:
        """End the connection, and discard its unanswered messages."""
        with self._changed:
            node.online_until = None
            self.discard_messages(list(node.queue))
            node.wake_up()

    def record_request(self, node: LinkNode) -> None:
        """Keep an activated node online. If it had timed out, this counts as a new connection."""
        with self._changed:
            if node.is_online:
                node.online_until = time.monotonic() + self._offline_timeout
            elif node.online_until is not None:
                self.activate_node(node)

    def add_delivery(self, delivery: Delivery) -> None:
        """Queue a message. If its node is not online, the message is lost."""
        metadata = delivery.message.metadata
        with self._changed:
            node = self._nodes.get(metadata.dst_node_id)
            if node and node.is_online:
                node.queue[metadata.message_id] = delivery
                self._recipients[metadata.message_id] = node
                node.wake_up()

    def pull_delivery(self, node: LinkNode) -> Delivery | None:
        """Return a node's next message. It handles one at a time, so a pulled one has been lost."""
        with self._changed:
            self.discard_messages([key for key, item in node.queue.items() if item.is_pulled])
            delivery = next(iter(node.queue.values()), None)
            if delivery:
                delivery.is_pulled = True
            return delivery

    def find_pulled_delivery(self, node: LinkNode) -> Delivery | None:
        """Return the message that a node is handling, unless it has been discarded."""
        with self._changed:
            return next((item for item in node.queue.values() if item.is_pulled), None)

    def store_reply(self, node: LinkNode, reply: message_pb2.Message) -> bool:
        """Complete a delivery. Return False if `node` has no such unanswered message."""
        message_id = reply.metadata.reply_to_message_id
        with self._changed:
            delivery = node.queue.pop(message_id, None)
            if delivery is None:
                return False
            del self._recipients[message_id]
            delivery.reply = reply
            self._answered[message_id] = delivery
            self._changed.notify_all()
            return True

    def pop_answered(self, message_id: str) -> Delivery | None:
        """Remove and return a delivery if it has a reply."""
        with self._changed:
            return self._answered.pop(message_id, None)

    def list_answered_ids(self, message_ids: Set[str]) -> list[str]:
        """Return those of `message_ids` that have a reply, in order of arrival."""
        with self._changed:
            return [message_id for message_id in self._answered if message_id in message_ids]

    def select_answerable(self, message_ids: Set[str]) -> set[str]:
        """Return the IDs that have a reply, or whose node is online. Discard the others."""
        with self._changed:
            pending_ids = self._recipients.keys() & message_ids
            lost_ids = {key for key in pending_ids if not self._recipients[key].is_online}
            self.discard_messages(lost_ids)
            return (pending_ids - lost_ids) | (self._answered.keys() & message_ids)

    def wait_for_replies(self, message_ids: Set[str], timeout: float) -> None:
        """Wait until one of the messages is answered or discarded, for up to `timeout` seconds."""
        with self._changed:
            self._changed.wait_for(lambda: not self._recipients.keys() >= message_ids, timeout)

    def discard_messages(self, message_ids: Iterable[str]) -> None:
        """Delete messages and their replies."""
        with self._changed:
            for message_id in message_ids:
                self._answered.pop(message_id, None)
                if node := self._recipients.pop(message_id, None):
                    del node.queue[message_id]
                    self._changed.notify_all()
