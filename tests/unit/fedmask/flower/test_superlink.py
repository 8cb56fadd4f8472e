import base64
import threading
import time

import pytest
from flwr.app import Message
from flwr.common.serde import message_to_proto
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER

from fedmask.federation.errors import RejectionCode
from fedmask.federation.messages import Contribution, ProtocolMessage
from fedmask.flower.fleet_api import Envelope
from fedmask.flower.messages import encode_message
from fedmask.flower.superlink import SuperLink
from fedmask.flower.transport import GridTransport

MESSAGE = ProtocolMessage(Contribution(), b"payload")


@pytest.fixture
def link():
    link = SuperLink()
    link.sync_clients(lambda: {"north": b"n", "south": b"s"})
    return link


@pytest.fixture
def transport(link):
    return GridTransport(link)


@pytest.fixture
def north(link):
    return activate_node(link, b"n")


def activate_node(link, public_key):
    node = link._state.find_node_by_key(public_key)
    link._state.activate_node(node)
    return node


def send_request(transport, node):
    return transport.send_messages({node.info.node_id: MESSAGE})[node.info.node_id]


def store_reply(link, node, delivery, content=None):
    reply = Message(content or encode_message(MESSAGE), reply_to=delivery.message)
    return link._state.store_reply(node, message_to_proto(reply))


def test_sync_applies_removals_renames_and_returning_keys(link, north):
    activate_node(link, b"s")
    link.sync_clients(lambda: {"south": b"s"})
    link._state.activate_node(north)  # A request that was authenticated before the removal.
    assert link.list_online_names() == ["south"]
    link.sync_clients(lambda: {"north": b"n", "west": b"s"})
    activate_node(link, b"n")
    activate_node(link, b"s")
    assert link.list_online_names() == ["north", "west"]


@pytest.mark.parametrize(
    ("value", "is_known"),
    [("", False), ("a", False), ("é", False), ("eA==", False), (base64.b64encode(b"n"), True)],
)
def test_only_a_registered_key_claims_a_node(link, value, is_known):
    assert bool(link.find_claimed_node({FLEET_HTTP_PUBLIC_KEY_HEADER: value})) == is_known


def test_requests_are_delivered_in_order_and_collected_later(link, transport, north):
    request_ids = [send_request(transport, north) for _ in range(2)]
    assert list(transport.collect_replies(request_ids)) == []
    assert store_reply(link, north, link._state.pull_delivery(north))
    assert list(transport.collect_replies(request_ids)) == [(request_ids[0], MESSAGE)]
    assert store_reply(link, north, link._state.pull_delivery(north))
    link._state.deactivate_node(north)
    assert dict(transport.collect_replies(request_ids)) == {
        request_ids[0]: None,
        request_ids[1]: MESSAGE,
    }


@pytest.mark.parametrize(
    "lose_request",
    [
        pytest.param(lambda state, node: state.activate_node(node), id="reconnected"),
        pytest.param(lambda state, node: state.deactivate_node(node), id="deactivated"),
        pytest.param(lambda state, node: state.pull_delivery(node), id="pulled again"),
        pytest.param(lambda state, _: state.set_clients({}), id="revoked"),
        pytest.param(lambda _, node: setattr(node, "online_until", 0), id="timed out"),
    ],
)
def test_lost_request_is_reported_and_deleted(link, transport, north, lose_request):
    request_id = send_request(transport, north)
    delivery = link._state.pull_delivery(north)
    lose_request(link._state, north)
    assert list(transport.collect_replies([request_id])) == [(request_id, None)]
    assert not store_reply(link, north, delivery)


def test_request_revives_a_timed_out_node_but_not_a_deactivated_one(link, transport, north):
    connected_at = transport.list_online_clients()["north"].connected_at
    north.online_until = 0
    link._state.record_request(north)
    assert transport.list_online_clients()["north"].connected_at != connected_at
    link._state.deactivate_node(north)
    link._state.record_request(north)
    assert link.list_online_names() == []


def test_node_cannot_answer_anothers_request(link, transport, north):
    request_id = send_request(transport, north)
    assert not store_reply(link, activate_node(link, b"s"), link._state.pull_delivery(north))
    assert list(transport.collect_replies([request_id])) == []


def test_reply_with_an_incomplete_body_is_malformed(link, transport, north):
    request_id = send_request(transport, north)
    delivery = link._state.pull_delivery(north)
    delivery.add_reply_range(0, b"abc")
    delivery.add_reply_range(1, b"bcd")
    assert delivery.reply_body == b"abcd"
    store_reply(link, north, delivery, Envelope(2, 5).to_content())
    ((_, error),) = transport.collect_replies([request_id])
    assert error.code is RejectionCode.MALFORMED_MESSAGE


def test_reply_ends_the_wait(link, transport, north):
    request_id = send_request(transport, north)
    threading.Timer(0.02, store_reply, [link, north, link._state.pull_delivery(north)]).start()
    start_time = time.monotonic()
    link._state.wait_for_replies({request_id}, timeout=20)
    assert time.monotonic() - start_time < 10
    assert list(transport.collect_replies([request_id])) == [(request_id, MESSAGE)]


def test_timeout_withdraws_the_message(link, transport, north):
    assert list(transport.exchange_messages({north.info.node_id: MESSAGE}, timeout=0.01)) == []
    assert link._state.pull_delivery(north) is None
