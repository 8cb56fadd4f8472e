"""As much of protocol version 1 as both sides need in order to log which one to upgrade.

A version 1 peer sends Fleet calls with empty content, and transfers the content as Flower objects.
"""

from flwr.app import ConfigRecord, Message, RecordDict
from flwr.common.serde import recorddict_from_proto
from flwr.proto import message_pb2
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects

from fedmask.flower.messages import RECORD_NAME


def is_version_1(proto: message_pb2.Message) -> bool:
    """Return whether a peer with protocol version 1 has sent `proto`."""
    return not proto.content.items


def parse_content(proto: message_pb2.Message) -> RecordDict:
    """Return a peer's content: only the version if that is 1, and nothing if it is malformed."""
    if is_version_1(proto):
        return RecordDict({RECORD_NAME: ConfigRecord({"version": 1})})
    try:
        return recorddict_from_proto(proto.content)
    except (ValueError, TypeError, KeyError):
        return RecordDict()


def serialize_objects(message: Message) -> dict[str, bytes]:
    """Return the Flower objects of `message` by ID."""
    return {key: value.deflate() for key, value in get_all_nested_objects(message).items()}
