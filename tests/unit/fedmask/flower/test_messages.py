import pytest
from flwr.app import RecordDict

from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask.federation.messages import ProtocolMessage, Received, Rejected
from fedmask.federation.version import PROTOCOL_VERSION
from fedmask.flower.messages import (
    Sender,
    create_content,
    create_instruction,
    decode_message,
    encode_message,
)

REJECTION = ProtocolMessage(Rejected(reason="no new labels", code=RejectionCode.NO_NEW_LABELS))


def wrap_content(content):
    return create_instruction(content, run_id=0, node_id=2)


def test_round_trip_with_payload():
    message = ProtocolMessage(Received(), b"payload")
    assert decode_message(wrap_content(encode_message(message)), Sender.CLIENT) == message


def test_record_keeps_the_keys_with_which_any_version_detects_a_mismatch():
    content = encode_message(REJECTION)
    assert content["fedmask"]["version"] == PROTOCOL_VERSION
    assert decode_message(wrap_content(content), Sender.CLIENT) == REJECTION


@pytest.mark.parametrize(
    ("sender", "version", "remedy"),
    [
        (Sender.SERVER, PROTOCOL_VERSION - 1, "upgrade the server"),
        (Sender.SERVER, PROTOCOL_VERSION + 1, "upgrade the site"),
        (Sender.CLIENT, PROTOCOL_VERSION - 1, "upgrade the site"),
        (Sender.CLIENT, PROTOCOL_VERSION + 1, "upgrade the server"),
    ],
)
def test_version_mismatch_names_the_older_side(sender, version, remedy):
    content = encode_message(ProtocolMessage(Received()))
    content["fedmask"]["version"] = version
    with pytest.raises(RequestRejectedError) as caught:
        decode_message(wrap_content(content), sender)
    assert caught.value.code is RejectionCode.PROTOCOL_MISMATCH
    assert caught.value.remedy == remedy


def test_message_of_another_app_is_rejected():
    with pytest.raises(RequestRejectedError) as caught:
        decode_message(wrap_content(RecordDict()), Sender.SERVER)
    assert caught.value.code is RejectionCode.MALFORMED_MESSAGE


def test_header_with_too_many_values_is_rejected_before_validation():
    head = '{"header": {"kind": "survivors", "client_names": [' + "1," * 40_000 + "1]}}"
    with pytest.raises(RequestRejectedError, match="more than 32768 values"):
        decode_message(wrap_content(create_content(head, b"")), Sender.CLIENT)
