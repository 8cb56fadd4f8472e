import pytest

from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask.federation.messages import ProtocolMessage, Received
from fedmask.flower import messages
from fedmask.flower.messages import Sender, create_instruction, decode_message, encode_message
from tests.helpers.federation import make_offer


def create_message(header):
    return create_instruction(encode_message(ProtocolMessage(header)), run_id=0, node_id=2)


@pytest.mark.parametrize(("server_version", "older_side"), [(1, "the server"), (99, "the site")])
def test_both_sides_name_same_side_to_upgrade(monkeypatch, server_version, older_side):
    request = create_message(make_offer())
    request.content["fedmask"]["version"] = server_version
    with pytest.raises(RequestRejectedError, match=f"upgrade {older_side}") as at_site:
        decode_message(request, Sender.SERVER)

    reply = create_message(Received())
    monkeypatch.setattr(messages, "PROTOCOL_VERSION", server_version)
    with pytest.raises(RequestRejectedError, match=f"upgrade {older_side}") as at_server:
        decode_message(reply, Sender.CLIENT)
    assert at_site.value.code is at_server.value.code is RejectionCode.PROTOCOL_MISMATCH
