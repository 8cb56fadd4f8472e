from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask.federation.messages import Accepted, ProtocolMessage, Received, Rejected
from fedmask.flower.transport import OnlineClient
from fedmask_server.federation.client_manager import ClientManager, DropoutReason
from tests.helpers.federation import make_offer

REJECTION = ProtocolMessage(Rejected(reason="no new labels", code=RejectionCode.NO_NEW_LABELS))


class ScriptedTransport:
    """Each client always gives its reply in `replies`, or no reply if that is None."""

    def __init__(self, replies):
        self.replies = replies
        self.clients = {name: OnlineClient(index, b"", "t0") for index, name in enumerate(replies)}

    def list_online_clients(self):
        return dict(self.clients)

    def exchange_messages(self, requests, timeout):
        for name, client in self.clients.items():
            if client.node_id in requests and self.replies[name] is not None:
                yield client.node_id, self.replies[name]


def test_each_failure_has_its_dropout_reason():
    replies = {
        "accepts": ProtocolMessage(Accepted(), b"abc"),
        "rejects": REJECTION,
        "unexpected": ProtocolMessage(Received()),
        "malformed": RequestRejectedError(RejectionCode.PROTOCOL_MISMATCH, "version 2"),
        "no reply": None,
    }
    clients = ClientManager(ScriptedTransport(replies))
    accepted = clients.broadcast_request(replies, ProtocolMessage(make_offer()), Accepted)

    assert accepted == {"accepts": Accepted()}
    assert {name: (dropout.reason, dropout.code) for name, dropout in clients.dropouts.items()} == {
        "rejects": (DropoutReason.REJECTED, RejectionCode.NO_NEW_LABELS),
        "unexpected": (DropoutReason.UNEXPECTED_REPLY, None),
        "malformed": (DropoutReason.MALFORMED_REPLY, RejectionCode.PROTOCOL_MISMATCH),
        "no reply": (DropoutReason.NO_REPLY, None),
    }
    assert clients.dropouts["rejects"].detail == "no new labels"
    well_formed = [replies[name] for name in ("accepts", "rejects", "unexpected")]
    assert clients.uploaded_bytes == sum(reply.size_bytes for reply in well_formed)
