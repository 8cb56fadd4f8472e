"""The server's side of the API in `fleet_api`.

The handlers only touch memory, so they run on the event loop. Flower's own router passes each
request through three middlewares and a thread pool, and verifies its signature anew.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus

from flwr.common.serde import message_to_proto
from flwr.proto import fleet_pb2, heartbeat_pb2, message_pb2
from flwr.supercore.inflatable.inflatable_object import get_object_tree
from flwr.supercore.protobuf.constants import PROTOBUF_MEDIA_TYPE
from google.protobuf.message import DecodeError
from google.protobuf.message import Message as ProtobufMessage
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from fedmask.common.schema import SchemaError, parse_as
from fedmask.federation.errors import HttpErrorCode, build_http_error_body
from fedmask.flower.authentication import get_claimed_key, is_signed_by
from fedmask.flower.chunks import read_chunk_range
from fedmask.flower.fleet_api import PROTOCOL_HEADER, DownloadRequest, FleetPath
from fedmask.flower.link_state import Delivery, LinkNode, LinkState
from fedmask.flower.version_1 import serialize_objects


class _HttpError(Exception):
    """Ends a request with an error response."""

    def __init__(
        self, status: HTTPStatus, detail: str, code: HttpErrorCode = HttpErrorCode.UNKNOWN
    ) -> None:
        super().__init__(detail)
        self.response = JSONResponse(build_http_error_body(code, detail), status)


class FleetApp:
    """Handles the sites' requests. One for messages waits up to `long_poll_timeout` seconds."""

    def __init__(self, state: LinkState, long_poll_timeout: float) -> None:
        self._state = state
        self._long_poll_timeout = long_poll_timeout
        self._is_closed = False
        self._handlers: dict[str, Callable[[LinkNode, Request], Awaitable[Response]]] = {
            FleetPath.ACTIVATE: self._activate_node,
            FleetPath.DEACTIVATE: self._deactivate_node,
            FleetPath.HEARTBEAT: self._acknowledge_heartbeat,
            FleetPath.PULL_MESSAGES: self._pull_message,
            FleetPath.PUSH_MESSAGES: self._push_reply,
            FleetPath.PULL_OBJECT: self._pull_object,
            FleetPath.DOWNLOAD: self._download_range,
            FleetPath.UPLOAD: self._upload_range,
        }

    def close(self) -> None:
        """End all long polls, now and in future."""
        self._is_closed = True
        for node in self._state.list_nodes():
            node.wake_up()

    async def handle_request(self, request: Request) -> Response:
        """Authenticate a request to a `FleetPath` before reading its body, and handle it."""
        try:
            node = self._state.find_node_by_key(get_claimed_key(request.headers))
            if node is None or not is_signed_by(request.headers, node.info.public_key):
                raise _HttpError(HTTPStatus.UNAUTHORIZED, "invalid signature or timestamp")
            self._state.record_request(node)
            return await self._handlers[request.scope["path"]](node, request)
        except _HttpError as error:
            return error.response
        except (DecodeError, SchemaError):
            return _HttpError(HTTPStatus.BAD_REQUEST, "malformed request").response

    async def _activate_node(self, node: LinkNode, request: Request) -> Response:
        await request.body()  # It repeats the key, and a heartbeat interval that is fixed here.
        self._state.activate_node(node)
        return _create_response(fleet_pb2.ActivateNodeResponse(node_id=node.info.node_id))

    async def _deactivate_node(self, node: LinkNode, request: Request) -> Response:
        call = fleet_pb2.DeactivateNodeRequest.FromString(await request.body())
        _check_node_id(node, call.node_id)
        self._state.deactivate_node(node)
        return _create_response(fleet_pb2.DeactivateNodeResponse())

    async def _acknowledge_heartbeat(self, node: LinkNode, request: Request) -> Response:
        await request.body()
        return _create_response(heartbeat_pb2.SendNodeHeartbeatResponse(success=node.is_online))

    async def _pull_message(self, node: LinkNode, request: Request) -> Response:
        call = fleet_pb2.PullMessagesRequest.FromString(await request.body())
        _check_node_id(node, call.node.node_id)
        response = fleet_pb2.PullMessagesResponse()
        if delivery := await self._wait_for_delivery(node):
            response.messages_list.append(message_to_proto(delivery.message))
            if PROTOCOL_HEADER not in request.headers:
                response.message_object_trees.append(get_object_tree(delivery.message))
        return _create_response(response)

    async def _wait_for_delivery(self, node: LinkNode) -> Delivery | None:
        """Return the next message, or None when the long poll times out or the app is closed."""
        connected_at = node.info.last_activated_at
        deadline = time.monotonic() + self._long_poll_timeout
        changed = asyncio.Event()
        loop = asyncio.get_running_loop()

        def wake_up() -> None:
            with suppress(RuntimeError):  # The listener's event loop is closed.
                loop.call_soon_threadsafe(changed.set)

        node.wake_up_callbacks.add(wake_up)
        try:
            while True:
                self._check_connection(node, connected_at)
                delivery = self._state.pull_delivery(node)
                remaining_seconds = deadline - time.monotonic()
                if delivery or self._is_closed or remaining_seconds <= 0:
                    return delivery
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), remaining_seconds)
                changed.clear()
        finally:
            node.wake_up_callbacks.discard(wake_up)

    def _check_connection(self, node: LinkNode, connected_at: str) -> None:
        """Reject a long poll of an ended connection, in whose response a message would be lost."""
        if self._state.find_node(node.info.node_id) is None:
            raise _HttpError(
                HTTPStatus.UNAUTHORIZED, "this key is not enrolled", HttpErrorCode.NOT_ENROLLED
            )
        if node.online_until is None or node.info.last_activated_at != connected_at:
            raise _HttpError(
                HTTPStatus.CONFLICT, "the site has reconnected", HttpErrorCode.CONNECTION_REPLACED
            )

    async def _push_reply(self, node: LinkNode, request: Request) -> Response:
        call = fleet_pb2.PushMessagesRequest.FromString(await request.body())
        _check_node_id(node, call.node.node_id)
        results = {
            reply.metadata.reply_to_message_id: 0
            for reply in call.messages_list
            if self._state.store_reply(node, reply)
        }
        return _create_response(fleet_pb2.PushMessagesResponse(results=results))

    async def _pull_object(self, node: LinkNode, request: Request) -> Response:
        """Let a version 1 site read a message, so that it finds the other protocol version."""
        call = message_pb2.PullObjectRequest.FromString(await request.body())
        delivery = self._state.find_pulled_delivery(node)
        content = serialize_objects(delivery.message).get(call.object_id) if delivery else None
        response = message_pb2.PullObjectResponse(
            object_found=bool(content),
            object_available=bool(content),
            object_content=content or b"",
        )
        return _create_response(response)

    async def _download_range(self, node: LinkNode, request: Request) -> Response:
        call = parse_as(DownloadRequest, await request.body(), "download request")
        chunks = self._get_delivery(node, call.message_id).chunks
        if any(index >= len(chunks) for index in call.chunk_indexes):
            raise _HttpError(HTTPStatus.BAD_REQUEST, f"the message has {len(chunks)} chunks")
        selected_chunks = [chunks[index] for index in call.chunk_indexes]
        return Response(read_chunk_range(selected_chunks, call.offset, call.size))

    async def _upload_range(self, node: LinkNode, request: Request) -> Response:
        data = await request.body()
        delivery = self._get_delivery(node, request.query_params.get("message_id"))
        try:
            delivery.add_reply_range(int(request.query_params.get("offset", "")), data)
        except ValueError:
            raise _HttpError(HTTPStatus.BAD_REQUEST, "invalid offset or size") from None
        return Response(status_code=HTTPStatus.NO_CONTENT)

    def _get_delivery(self, node: LinkNode, message_id: str | None) -> Delivery:
        delivery = self._state.find_pulled_delivery(node)
        if delivery is None or delivery.message.metadata.message_id != message_id:
            raise _HttpError(HTTPStatus.GONE, "the message has been withdrawn")
        return delivery


def _check_node_id(node: LinkNode, node_id: int) -> None:
    """Reject the ID from before a restart of the server, so that the site activates again."""
    if node_id != node.info.node_id:
        raise _HttpError(HTTPStatus.UNAUTHORIZED, "invalid node ID")


def _create_response(message: ProtobufMessage) -> Response:
    return Response(message.SerializeToString(), media_type=PROTOBUF_MEDIA_TYPE)
