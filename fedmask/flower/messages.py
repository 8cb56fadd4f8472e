"""Conversion between protocol messages and Flower's messages."""

from enum import Enum, auto

from flwr.app import ConfigRecord, Message, MessageType, Metadata, RecordDict
from flwr.app.message import make_message
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.supercore.date import now

from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask.federation.messages import ProtocolMessage, parse_header, serialize_header
from fedmask.federation.version import PROTOCOL_VERSION, check_protocol_versions

# Flower's expiry compares the clocks of two machines. The server's timeouts replace it.
_TTL_SECONDS = 365 * 86_400.0
RECORD_NAME = "fedmask"


class Sender(Enum):
    """The side that a message comes from."""

    SERVER = auto()
    CLIENT = auto()


def encode_message(message: ProtocolMessage) -> RecordDict:
    """Convert `message` to the content of a Flower message."""
    return create_content(serialize_header(message.header), message.payload)


def create_content(head: str, payload: bytes) -> RecordDict:
    """Return the content of a Flower message with a serialized header and a payload."""
    record = ConfigRecord({"version": PROTOCOL_VERSION, "head": head, "blob": payload})
    return RecordDict({RECORD_NAME: record})


def decode_message(message: Message, sender: Sender) -> ProtocolMessage:
    """Extract and validate the protocol message in a Flower message.

    Raises:
        RequestRejectedError: The content is malformed, or has another protocol version.
    """
    record = message.content.config_records.get(RECORD_NAME) if message.has_content() else None
    version = record.get("version") if record else None
    if record is None or not isinstance(version, int):
        raise RequestRejectedError(RejectionCode.MALFORMED_MESSAGE, "not a fedmask message")
    if sender is Sender.SERVER:
        check_protocol_versions(server_version=version, client_version=PROTOCOL_VERSION)
    else:
        check_protocol_versions(server_version=PROTOCOL_VERSION, client_version=version)

    header = parse_header(record.get("head"))
    payload = record.get("blob")
    return ProtocolMessage(header, payload if isinstance(payload, bytes) else b"")


def create_instruction(content: RecordDict, run_id: int, node_id: int) -> Message:
    """Create a message to a node. Flower's constructor takes the run from process-wide state."""
    metadata = Metadata(
        run_id=run_id,
        message_id="",
        src_node_id=SUPERLINK_NODE_ID,
        dst_node_id=node_id,
        reply_to_message_id="",
        group_id="",
        created_at=now().timestamp(),
        ttl=_TTL_SECONDS,
        message_type=MessageType.TRAIN,
    )
    return make_message(metadata, content)


def set_message_id(message: Message, message_id: str) -> None:
    """Set the ID of `message`, for which Flower has no setter."""
    message.metadata.__dict__["_message_id"] = message_id
