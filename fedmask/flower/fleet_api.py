"""The HTTP API between a site and the server: part of Flower's Fleet API, and two transfer routes.

A small message travels inside its Fleet call. A large one is replaced there by an `Envelope`, and
its body is transferred in ranges, each of which is one short request on any link.
"""

from enum import StrEnum
from typing import Annotated, NamedTuple, Self

from flwr.app import ConfigRecord, RecordDict
from flwr.common.constant import HEARTBEAT_MIN_INTERVAL, HEARTBEAT_PATIENCE
from pydantic import Field, NonNegativeInt

from fedmask.common.schema import schema
from fedmask.federation.messages import MAX_HEADER_BYTES, MAX_MESSAGE_BYTES
from fedmask.federation.version import PROTOCOL_VERSION
from fedmask.flower.messages import RECORD_NAME, create_content

MAX_INLINE_BYTES = 2**12
MAX_REQUEST_BYTES = 2**20
MAX_UPLOAD_RANGE_BYTES = 2**19  # Half of nginx's default `client_max_body_size`.
MAX_DOWNLOAD_RANGE_BYTES = 2**21
MAX_CHUNKS_PER_RANGE = 1024

OFFLINE_TIMEOUT_SECONDS = HEARTBEAT_PATIENCE * HEARTBEAT_MIN_INTERVAL
"""A site is offline this long after the start of its last request."""

PROTOCOL_HEADER = "fedmask-protocol"
"""A site's protocol version. Version 1 does not send it."""


class FleetPath(StrEnum):
    """The routes that a resident client needs, which exclude registration and code bundles."""

    ACTIVATE = "/v1/fleet/activate-node"
    DEACTIVATE = "/v1/fleet/deactivate-node"
    HEARTBEAT = "/v1/fleet/send-node-heartbeat"
    PULL_MESSAGES = "/v1/fleet/pull-messages"
    PUSH_MESSAGES = "/v1/fleet/push-messages"
    PULL_OBJECT = "/v1/fleet/pull-object"
    DOWNLOAD = "/v1/transfer/download"
    UPLOAD = "/v1/transfer/upload"


@schema
class DownloadRequest:
    """Asks for `size` bytes from `offset` in the concatenation of some of a message's chunks."""

    message_id: str
    chunk_indexes: Annotated[list[NonNegativeInt], Field(max_length=MAX_CHUNKS_PER_RANGE)]
    offset: NonNegativeInt
    size: Annotated[int, Field(ge=1, le=MAX_DOWNLOAD_RANGE_BYTES)]


def get_body_parts(content: RecordDict) -> tuple[str, bytes]:
    """Return the header and the payload in a result of `encode_message`."""
    record = content.config_records[RECORD_NAME]
    head, payload = record["head"], record["blob"]
    assert isinstance(head, str)
    assert isinstance(payload, bytes)
    return head, payload


class Envelope(NamedTuple):
    """Describes a body: `head_size` bytes of the header in UTF-8, and then the payload.

    Only a message from the server has a `manifest`.
    """

    head_size: int
    body_size: int
    manifest: bytes = b""

    @classmethod
    def from_content(cls, content: RecordDict) -> Self | None:
        """Return the envelope in a peer's `content`, or None if that is not a valid one."""
        match dict(content.config_records.get(RECORD_NAME, {})):
            case {
                "version": version,
                "head_size": int(head_size),
                "body_size": int(body_size),
                "manifest": bytes(manifest),
            } if (
                version == PROTOCOL_VERSION
                and 0 <= head_size <= body_size <= MAX_MESSAGE_BYTES
                and head_size <= MAX_HEADER_BYTES
            ):
                return cls(head_size, body_size, manifest)
            case _:
                return None

    def to_content(self) -> RecordDict:
        """Return the content that stands in for the message's own."""
        record = ConfigRecord({"version": PROTOCOL_VERSION, **self._asdict()})
        return RecordDict({RECORD_NAME: record})

    def restore_content(self, body: bytes | bytearray) -> RecordDict:
        """Return the message's own content."""
        view = memoryview(body)
        head = str(view[: self.head_size], errors="replace")
        return create_content(head, bytes(view[self.head_size :]))
