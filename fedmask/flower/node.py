"""A resident client of Flower's Fleet API. It opens no port, and never downloads code."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import httpx
from flwr.app import Context, Message, MessageType
from flwr.app.message import make_message
from flwr.clientapp import ClientApp
from flwr.common.constant import HEARTBEAT_MIN_INTERVAL
from flwr.common.serde import message_to_proto
from flwr.common.serde_utils import metadata_from_proto
from flwr.proto import fleet_pb2, message_pb2
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest, SendNodeHeartbeatResponse
from flwr.proto.node_pb2 import Node
from flwr.supercore.inflatable.inflatable_object import get_object_tree

from fedmask.common.logging import logger
from fedmask.crypto.identity import IdentityKey, serialize_public_key
from fedmask.federation.messages import ProtocolMessage, Rejected
from fedmask.flower.chunks import ChunkCache
from fedmask.flower.fleet_api import MAX_INLINE_BYTES, Envelope, FleetPath, get_body_parts
from fedmask.flower.fleet_client import FleetClient, retry_request
from fedmask.flower.messages import encode_message, set_message_id
from fedmask.flower.transfers import BodyDownloader, BodyUploader
from fedmask.flower.version_1 import is_version_1, parse_content, serialize_objects

TOO_LARGE_REASON = (
    "a proxy in front of the server refuses the site's upload as too large (status 413); "
    "set its limit (nginx: client_max_body_size) to 1m"
)

_PUSH_OBJECT_PATH = "/v1/fleet/push-object"
_HEARTBEAT_INTERVAL_SECONDS = 6  # Longer than a long poll, so that an idle site sends none.
_HEARTBEAT_TIMEOUT_SECONDS = 10
_DEACTIVATION_TIMEOUT_SECONDS = 2


class FleetNode:
    """An activated node. Its methods raise `httpx.HTTPError` when the connection is lost."""

    def __init__(self, client: FleetClient, node: Node, cache: ChunkCache) -> None:
        self._client = client
        self._node = node
        self._downloader = BodyDownloader(client, cache)
        self._uploader = BodyUploader(client)

    def handle_next_message(self, app: ClientApp, context: Context) -> bool:
        """Long-poll for a message, reply with `app`, and return whether a message arrived."""
        call = fleet_pb2.PullMessagesRequest(node=self._node)
        response = self._client.send_call(
            FleetPath.PULL_MESSAGES, call, fleet_pb2.PullMessagesResponse
        )
        for proto in response.messages_list:
            if proto.metadata.message_type != MessageType.TRAIN:
                continue
            try:
                self._handle_message(proto, app, context)
            except httpx.HTTPStatusError as error:
                if error.response.status_code != httpx.codes.GONE:
                    raise
                logger.info("The server withdrew a request before its transfer was complete")
        return bool(response.messages_list)

    def _handle_message(self, proto: message_pb2.Message, app: ClientApp, context: Context) -> None:
        content = parse_content(proto)
        if envelope := Envelope.from_content(content):
            body = self._downloader.download_body(proto.metadata.message_id, envelope)
            content = envelope.restore_content(body)
        message = make_message(metadata_from_proto(proto.metadata), content)
        reply = app(message, context)
        if is_version_1(proto):
            self._push_version_1_reply(reply)
            return
        try:
            self._upload_reply(reply)
        except httpx.HTTPStatusError as error:
            if error.response.status_code == httpx.codes.REQUEST_ENTITY_TOO_LARGE:
                # Only the operator can correct this, and would otherwise see no reply at all.
                rejection = encode_message(ProtocolMessage(Rejected(reason=TOO_LARGE_REASON)))
                self._push_reply(Message(rejection, reply_to=message))
            raise

    def _upload_reply(self, reply: Message) -> None:
        head, payload = get_body_parts(reply.content)
        if len(head) + len(payload) > MAX_INLINE_BYTES:
            body = head.encode() + payload
            self._uploader.upload_body(reply.metadata.reply_to_message_id, body)
            envelope = Envelope(len(body) - len(payload), len(body))
            reply = make_message(reply.metadata, envelope.to_content())
        if not self._push_reply(reply).results:
            logger.info("The server no longer waits for the reply that this site has sent")

    def _push_reply(
        self, reply: Message, *trees: message_pb2.ObjectTree
    ) -> fleet_pb2.PushMessagesResponse:
        call = fleet_pb2.PushMessagesRequest(
            node=self._node, messages_list=[message_to_proto(reply)], message_object_trees=trees
        )
        response_type = fleet_pb2.PushMessagesResponse
        return retry_request(
            partial(self._client.send_call, FleetPath.PUSH_MESSAGES, call, response_type)
        )

    def _push_version_1_reply(self, reply: Message) -> None:
        set_message_id(reply, reply.object_id)
        session_id = self._push_reply(reply, get_object_tree(reply)).session_id
        for object_id, content in serialize_objects(reply).items():
            call = message_pb2.PushObjectRequest(
                node=self._node,
                run_id=reply.metadata.run_id,
                session_id=session_id,
                object_id=object_id,
                object_content=content,
            )
            self._client.send_call(_PUSH_OBJECT_PATH, call, message_pb2.PushObjectResponse)


@contextmanager
def connect_node(
    http_client: httpx.Client,
    identity_key: IdentityKey,
    cache: ChunkCache | None = None,
    *,
    heartbeat_interval: float = _HEARTBEAT_INTERVAL_SECONDS,
) -> Iterator[FleetNode]:
    """Activate the node of `identity_key`, and keep it online during the block.

    Args:
        http_client: Its base URL is the server's address.
        identity_key: The site's enrolled key.
        cache: The chunks that need no download. It may outlive the connection.
        heartbeat_interval: A heartbeat is sent after so many seconds without another request.
    """
    client = FleetClient(http_client, identity_key)
    activation = fleet_pb2.ActivateNodeRequest(
        public_key=serialize_public_key(identity_key.public_key()),
        heartbeat_interval=HEARTBEAT_MIN_INTERVAL,
    )
    response = client.send_call(FleetPath.ACTIVATE, activation, fleet_pb2.ActivateNodeResponse)
    node = Node(node_id=response.node_id)
    closed = threading.Event()
    arguments = (client, node, heartbeat_interval, closed)
    threading.Thread(target=_send_heartbeats, args=arguments, name="heartbeat", daemon=True).start()
    try:
        yield FleetNode(client, node, cache or ChunkCache())
    finally:
        closed.set()
        with suppress(httpx.HTTPError):
            client.send_call(
                FleetPath.DEACTIVATE,
                fleet_pb2.DeactivateNodeRequest(node_id=node.node_id),
                fleet_pb2.DeactivateNodeResponse,
                _DEACTIVATION_TIMEOUT_SECONDS,
            )


def _send_heartbeats(
    client: FleetClient, node: Node, interval: float, closed: threading.Event
) -> None:
    call = SendNodeHeartbeatRequest(node=node, heartbeat_interval=HEARTBEAT_MIN_INTERVAL)
    while not closed.wait(client.last_request_time + interval - time.monotonic()):
        if time.monotonic() < client.last_request_time + interval:
            continue
        try:
            client.send_call(
                FleetPath.HEARTBEAT, call, SendNodeHeartbeatResponse, _HEARTBEAT_TIMEOUT_SECONDS
            )
        except httpx.HTTPError:
            continue  # The connection's own next request fails too, and is reported.
        except RuntimeError:
            if not closed.is_set():  # Otherwise, the HTTP client has been closed meanwhile.
                raise
