"""The base class of fedmask's grids, and the grid of simulated clients."""

import math
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from itertools import batched, count
from typing import cast, override

from flwr.app import Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import PARTITION_ID_KEY, SUPERLINK_NODE_ID
from flwr.common.serde import recorddict_from_proto, recorddict_to_proto
from flwr.proto.node_pb2 import NodeInfo
from flwr.proto.recorddict_pb2 import RecordDict as ProtoRecordDict
from flwr.serverapp import Grid
from flwr.supercore.run import Run

from fedmask.common.prefetch import submit_bounded
from fedmask.federation.messages import Contribute
from fedmask.flower.messages import Sender, create_instruction, decode_message, set_message_id

_CLIENT_NAME_KEY = "site"
_METRICS_RECORD_NAME = "metrics"
TRAIN_LOSS_KEY = "train_loss"

MessageHandler = Callable[[Message, Context], tuple[Message, Context]]
"""Runs a ClientApp in this or another process, and returns the reply and the updated context."""

_batch_names: ContextVar[tuple[str, ...]] = ContextVar("batch_names")


def create_context(node_id: int = 0) -> Context:
    """Create an empty context for a ServerApp or ClientApp."""
    return Context(run_id=0, node_id=node_id, node_config={}, state=RecordDict(), run_config={})


def get_client_name(context: Context) -> str:
    """Return the name of the simulated client that `context` belongs to."""
    return str(context.node_config[_CLIENT_NAME_KEY])


def get_batch_names() -> tuple[str, ...]:
    """Return the clients whose messages the calling worker of a `SimulatedGrid` now handles."""
    return _batch_names.get()


def set_train_loss(context: Context, loss: float | None) -> None:
    """Store a client's latest training loss in its own `context`."""
    metrics = MetricRecord({} if loss is None else {TRAIN_LOSS_KEY: loss})
    context.state[_METRICS_RECORD_NAME] = metrics


def create_local_handler(app: ClientApp) -> MessageHandler:
    """Return a handler that runs `app` on the calling thread."""
    return lambda message, context: (app(message, context), context)


class BaseGrid(Grid):
    """A grid that streams replies, and stops waiting for messages that cannot be answered."""

    def __init__(self, run: Run) -> None:
        self._run = run

    @override
    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    @override
    def run(self) -> Run:
        return self._run

    @override
    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return create_instruction(content, self._run.run_id, dst_node_id)

    @override
    def get_node_ids(self) -> Iterable[int]:
        return [node.node_id for node in self.get_nodes()]

    @override
    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        """Yield replies as they arrive, so that the caller need not keep them all in memory."""
        pending_ids = set(self.push_messages(messages))
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        try:
            while pending_ids and time.monotonic() < deadline:
                self.wait_for_replies(pending_ids, deadline - time.monotonic())
                yield from self.pull_messages(pending_ids)
                pending_ids = self.select_answerable(pending_ids)
        finally:
            self.discard_messages(pending_ids)

    @abstractmethod
    def wait_for_replies(self, message_ids: Set[str], timeout: float) -> None:
        """Return when a message is answered or lost, or earlier, and within `timeout` seconds."""

    @abstractmethod
    def select_answerable(self, message_ids: Set[str]) -> set[str]:
        """Return the IDs for which `pull_messages` has a reply, or may have one later."""

    @abstractmethod
    def discard_messages(self, message_ids: Iterable[str]) -> None:
        """Delete messages, whether or not they have a reply."""


class SimulatedGrid(BaseGrid):
    """A grid of simulated clients, each of which is a name, a public key and a `Context`.

    Args:
        handler: Computes each reply.
        public_keys: Each client's public identity key, by name.
        worker_count: How many messages are handled concurrently.
        batch_size: How many consecutive messages one worker handles in turn.

    Attributes:
        dropouts: The names of the clients that do not reply to `Contribute`.
    """

    def __init__(
        self,
        handler: MessageHandler,
        public_keys: Mapping[str, bytes],
        worker_count: int = 1,
        batch_size: int = 1,
    ) -> None:
        super().__init__(Run.create_empty(0))
        self.dropouts: set[str] = set()
        self._handler = handler
        self._pool = ThreadPoolExecutor(worker_count)
        self._batch_size = batch_size
        self._max_pending_batches = 2 * worker_count  # Each reply is as large as a model.
        self._pending_messages: dict[str, Message] = {}
        self._message_numbers = count()
        self._nodes: dict[int, NodeInfo] = {}
        self._contexts: dict[int, Context] = {}
        self._node_ids: dict[str, int] = {}
        for node_id, (name, public_key) in enumerate(public_keys.items(), SUPERLINK_NODE_ID + 1):
            self._nodes[node_id] = NodeInfo(node_id=node_id, name=name, public_key=public_key)
            self._node_ids[name] = node_id
            context = create_context(node_id)
            context.node_config |= {_CLIENT_NAME_KEY: name, PARTITION_ID_KEY: node_id}
            self._contexts[node_id] = context

    def close(self) -> None:
        """Cancel the queued messages, and stop the worker threads."""
        self._pool.shutdown(cancel_futures=True)

    @override
    def get_nodes(self) -> Iterable[NodeInfo]:
        return list(self._nodes.values())

    @override
    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        message_ids = []
        for message in messages:
            message_id = str(next(self._message_numbers))
            set_message_id(message, message_id)
            message_ids.append(message_id)
            if not self._is_dropped(message):
                self._pending_messages[message_id] = message
        return message_ids

    @override
    def pull_messages(self, message_ids: Iterable[str]) -> Iterator[Message]:
        pending_ids = self._pending_messages.keys() & message_ids
        messages = map(self._pending_messages.pop, sorted(pending_ids, key=int))
        batches = batched(messages, self._batch_size)
        for _, future in submit_bounded(
            self._pool, self._handle_batch, batches, max_pending=self._max_pending_batches
        ):
            yield from future.result()

    @override
    def wait_for_replies(self, message_ids: Set[str], timeout: float) -> None:
        """Return immediately, since `pull_messages` computes the replies."""

    @override
    def select_answerable(self, message_ids: Set[str]) -> set[str]:
        return self._pending_messages.keys() & message_ids

    @override
    def discard_messages(self, message_ids: Iterable[str]) -> None:
        for message_id in message_ids:
            self._pending_messages.pop(message_id, None)

    def get_train_loss(self, client_name: str) -> float | None:
        """Return the loss of a client's latest training, if it has recorded one."""
        metrics = self._contexts[self._node_ids[client_name]].state.get(_METRICS_RECORD_NAME)
        return cast("float | None", metrics.get(TRAIN_LOSS_KEY)) if metrics else None

    def serialize_contexts(self) -> dict[str, bytes]:
        """Return the state in each client's context by name, for a checkpoint."""
        return {
            node.name: recorddict_to_proto(self._contexts[node_id].state).SerializeToString()
            for node_id, node in self._nodes.items()
        }

    def restore_contexts(self, serialized: Mapping[str, bytes]) -> None:
        """Restore the result of `serialize_contexts`. Clients that it lacks are unchanged."""
        for node_id, node in self._nodes.items():
            if node.name in serialized:
                proto = ProtoRecordDict.FromString(serialized[node.name])
                self._contexts[node_id].state = recorddict_from_proto(proto)

    def _is_dropped(self, message: Message) -> bool:
        if self._nodes[message.metadata.dst_node_id].name not in self.dropouts:
            return False
        return isinstance(decode_message(message, Sender.SERVER).header, Contribute)

    def _handle_batch(self, messages: Sequence[Message]) -> list[Message]:
        nodes = [self._nodes[message.metadata.dst_node_id] for message in messages]
        _batch_names.set(tuple(node.name for node in nodes))
        return [self._handle_message(message) for message in messages]

    def _handle_message(self, message: Message) -> Message:
        node_id = message.metadata.dst_node_id
        reply, context = self._handler(message, self._contexts[node_id])
        self._contexts[node_id] = context
        return reply
