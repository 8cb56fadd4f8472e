"""Relaying simulated clients' messages through the nodes of Flower's own simulation runtime.

A client's `Context` travels with each message, as it does to Flower's Ray actors. Any node can
thus serve any client, and the server can save the contexts in a checkpoint.
"""

import time
from collections.abc import Callable, Sequence
from typing import cast

from flwr.app import ConfigRecord, Context, Message, MessageType, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import NUM_PARTITIONS_KEY
from flwr.common.serde import context_from_proto, context_to_proto
from flwr.proto.message_pb2 import Context as ProtoContext
from flwr.serverapp import Grid

from fedmask.common.errors import ConfigError, FedmaskError
from fedmask.flower.grids import MessageHandler

_RECORD_NAME = "relay"
_POLL_INTERVAL_SECONDS = 0.1

type AppGetter = Callable[[str], ClientApp]
"""Returns the app for the description that the server has passed to `create_relay_handler`."""


def wait_for_nodes(grid: Grid) -> list[int]:
    """Return the IDs of all simulated nodes, which the runtime registers after the server starts.

    Raises:
        ConfigError: The nodes are those of a deployment.
    """
    query = Message(RecordDict(), _wait_for_node_count(grid, 1)[0], MessageType.QUERY)
    node_count = cast("int", _exchange_message(grid, query)[_RECORD_NAME][NUM_PARTITIONS_KEY])
    if not node_count:
        raise ConfigError(
            "this app runs only on Flower's simulation runtime",
            "deploy with `fedmask server` and `fedmask client`",
        )
    return _wait_for_node_count(grid, node_count)


def create_relay_handler(grid: Grid, node_ids: Sequence[int], description: str) -> MessageHandler:
    """Return a handler that runs each message on one of `node_ids`, with the run's description."""

    def relay_message(message: Message, context: Context) -> tuple[Message, Context]:
        relay = ConfigRecord({"description": description, "context": _serialize_context(context)})
        content = RecordDict({**message.content, _RECORD_NAME: relay})
        node_id = node_ids[context.node_id % len(node_ids)]
        reply = _exchange_message(grid, Message(content, node_id, MessageType.TRAIN))
        new_context = _parse_context(reply.pop(_RECORD_NAME)["context"])
        return Message(reply, reply_to=message), new_context

    return relay_message


def create_relay_app(get_app: AppGetter) -> ClientApp:
    """Create the app of a node, which passes each relayed message to the app from `get_app`."""
    app = ClientApp()

    @app.query()
    def report_node_count(message: Message, context: Context) -> Message:
        record = ConfigRecord({NUM_PARTITIONS_KEY: context.node_config.get(NUM_PARTITIONS_KEY, 0)})
        return Message(RecordDict({_RECORD_NAME: record}), reply_to=message)

    @app.train()
    def handle_message(message: Message, _: Context) -> Message:
        relay = message.content.pop(_RECORD_NAME)
        context = _parse_context(relay["context"])
        reply = get_app(str(relay["description"]))(message, context)
        reply.content[_RECORD_NAME] = ConfigRecord({"context": _serialize_context(context)})
        return reply

    return app


def _wait_for_node_count(grid: Grid, min_count: int) -> list[int]:
    while len(node_ids := sorted(grid.get_node_ids())) < min_count:
        time.sleep(_POLL_INTERVAL_SECONDS)
    return node_ids


def _exchange_message(grid: Grid, message: Message) -> RecordDict:
    (reply,) = grid.send_and_receive([message])
    if reply.has_error():
        last_line = (reply.error.reason or "unknown error").strip().splitlines()[-1]
        raise FedmaskError(f"a Flower node failed: {last_line}")
    return reply.content


def _serialize_context(context: Context) -> bytes:
    return context_to_proto(context).SerializeToString()


def _parse_context(serialized: object) -> Context:
    return context_from_proto(ProtoContext.FromString(cast("bytes", serialized)))
