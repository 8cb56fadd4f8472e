from multiprocessing import Pipe

from fedmask_client.processes.pipe import MessagePipe


def test_closed_peer_ends_iteration_and_drops_messages():
    local_connection, peer_connection = Pipe()
    with peer_connection:
        MessagePipe(peer_connection).send({"a": 1})
    with local_connection:
        pipe = MessagePipe(local_connection)
        pipe.send("dropped")
        assert list(pipe) == [{"a": 1}]
