"""What a Flower strategy sees of a round: the grid of its clients, and the task's identity."""

from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from typing import NoReturn, override

from flwr.app import Message
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.proto.node_pb2 import NodeInfo
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

from fedmask.common.errors import ConfigError
from fedmask.flower.grids import BaseGrid

_TASK_IDENTITY = {"_task_id": 0, "_run_id": 0, "_node_id": SUPERLINK_NODE_ID}


class StrategyGrid(BaseGrid):
    """Lists the clients that a strategy may select, by node ID. It cannot send messages."""

    def __init__(self, client_names: Mapping[int, str]) -> None:
        super().__init__(Run.create_empty(0))
        self._client_names = client_names

    @override
    def get_node_ids(self) -> list[int]:
        return list(self._client_names)

    @override
    def get_nodes(self) -> list[NodeInfo]:
        return [NodeInfo(node_id=key, name=name) for key, name in self._client_names.items()]

    @override
    def push_messages(self, messages: Iterable[Message]) -> NoReturn:
        raise ConfigError(
            "grid.push_messages and grid.send_and_receive are not supported",
            "return the messages from configure_train",
        )

    @override
    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return []

    @override
    def wait_for_replies(self, message_ids: Set[str], timeout: float) -> None:
        pass

    @override
    def select_answerable(self, message_ids: Set[str]) -> set[str]:
        return set()

    @override
    def discard_messages(self, message_ids: Iterable[str]) -> None:
        pass


@contextmanager
def ensure_task_identity() -> Iterator[None]:
    """Let the block call `Message(...)`, which needs an identity that Flower's runtime sets."""
    unset_names = [name for name in _TASK_IDENTITY if getattr(TaskIdentity, name) is None]
    for name in unset_names:
        setattr(TaskIdentity, name, _TASK_IDENTITY[name])
    try:
        yield
    finally:
        for name in unset_names:
            setattr(TaskIdentity, name, None)
