from flwr.app import ConfigRecord, Message

from fedmask.federation.messages import Contribute, ProtocolMessage, Received, Survivors
from fedmask.flower.grids import SimulatedGrid, get_client_name
from fedmask.flower.messages import encode_message
from fedmask.flower.transport import GridTransport

SURVIVORS = Survivors(attempt_id="0" * 32, client_names=[])
CONTRIBUTE = Contribute(attempt_id="0" * 32, client_count=2)


def count_messages(message, context):
    """Reply with the client's name and the number of messages that it has received."""
    record = context.state.setdefault("test", ConfigRecord({"count": 0}))
    record["count"] += 1
    payload = f"{get_client_name(context)}{record['count']}".encode()
    reply = Message(encode_message(ProtocolMessage(Received(), payload)), reply_to=message)
    return reply, context


def create_grid():
    return SimulatedGrid(count_messages, {"b": b"", "a": b""}, worker_count=2)


def collect_payloads(grid, header):
    transport = GridTransport(grid)
    clients = transport.list_online_clients().values()
    requests = {client.node_id: ProtocolMessage(header) for client in clients}
    return [reply.payload for _, reply in transport.exchange_messages(requests, timeout=None)]


def test_replies_arrive_in_request_order():
    assert collect_payloads(create_grid(), SURVIVORS) == [b"a1", b"b1"]


def test_dropouts_ignore_only_contribute():
    grid = create_grid()
    grid.dropouts = {"a"}
    assert collect_payloads(grid, CONTRIBUTE) == [b"b1"]
    assert collect_payloads(grid, SURVIVORS) == [b"a1", b"b2"]


def test_contexts_are_restored_by_name():
    grid = create_grid()
    collect_payloads(grid, SURVIVORS)
    restored = create_grid()
    restored.restore_contexts({"a": grid.serialize_contexts()["a"]})
    assert collect_payloads(restored, SURVIVORS) == [b"a2", b"b1"]
