"""The public port's limits on headers, idle connections and the number of connections."""

import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import pytest

from fedmask.web import bounded_server
from fedmask.web.listeners import open_listener, serve_app
from tests.helpers.waiting import wait_until

REQUEST_START = b"POST / HTTP/1.1\r\nhost: x\r\n"
REQUEST = REQUEST_START + b"\r\n"
MAX_CONNECTIONS = 3


async def respond_after_body(scope, receive, send):
    while (await receive()).get("more_body"):
        pass
    await send({"type": "http.response.start", "status": 204})
    await send({"type": "http.response.body"})


@pytest.fixture
def address(server_directory, monkeypatch):
    monkeypatch.setattr(bounded_server, "_MAX_CONNECTIONS", MAX_CONNECTIONS)
    with (
        open_listener("127.0.0.1", 0) as listener,
        serve_app(respond_after_body, listener, server_directory.renew_tls_credentials()),
    ):
        yield listener.getsockname()


@pytest.fixture
def connect_tls(server_directory, address):
    context = ssl.create_default_context(cadata=server_directory.read_ca_certificate())

    @contextmanager
    def open_connection():
        with (
            socket.create_connection(address, 20) as tcp_connection,
            context.wrap_socket(tcp_connection, server_hostname=address[0]) as connection,
        ):
            yield connection

    return open_connection


def read_until_closed(connection, request):
    """Send `request`, and return all responses. Raise `TimeoutError` if the connection stays."""
    received = b""
    with suppress(ConnectionError, ssl.SSLError):
        connection.sendall(request)
        while data := connection.recv(2**16):
            received += data
    return received


def is_answered(connection, request=REQUEST):
    connection.sendall(request)
    return connection.recv(1000).startswith(b"HTTP/1.1 204")


@pytest.mark.parametrize(
    "start", [REQUEST_START, REQUEST_START + b"transfer-encoding: chunked\r\n\r\n0\r\n"]
)
def test_oversized_headers_and_trailers_close_the_connection(connect_tls, start):
    with connect_tls() as connection:
        assert read_until_closed(connection, start + b"name: " + b"x" * 2**20) == b""


def test_bodies_and_earlier_requests_do_not_count_as_headers(connect_tls):
    request = REQUEST_START + b"name: %b\r\ncontent-length: 1000000\r\n\r\n" % (b"x" * 40_000)
    with connect_tls() as connection:
        assert all(is_answered(connection, request + bytes(10**6)) for _ in range(3))


def test_pipelined_requests_are_not_queued(connect_tls):
    with connect_tls() as connection:
        assert read_until_closed(connection, 100 * REQUEST).startswith(b"HTTP/1.1 400")


@pytest.mark.parametrize(
    "request_part",
    [b"", REQUEST_START, REQUEST_START + b"content-length: 1\r\n\r\n", REQUEST + b"P"],
)
def test_incomplete_request_times_out(connect_tls, monkeypatch, request_part):
    monkeypatch.setattr(bounded_server, "_RESPONSE_TIMEOUT_SECONDS", 0.2)
    with connect_tls() as connection:
        read_until_closed(connection, request_part)


def test_connections_beyond_the_limit_are_closed(connect_tls, address):
    def is_accepted():
        with suppress(OSError), connect_tls() as connection:
            return is_answered(connection)
        return False

    with connect_tls() as established:
        assert is_answered(established)
        with ExitStack() as stack:
            for _ in range(MAX_CONNECTIONS):
                excess = stack.enter_context(socket.create_connection(address, 20))
            assert excess.recv(1) == b""
            assert is_answered(established)
        wait_until(is_accepted)


def test_soft_descriptor_limit_is_raised_to_the_hard_limit():
    script = (
        "import resource; from fedmask.web.bounded_server import _reserve_descriptors;"
        "resource.setrlimit(resource.RLIMIT_NOFILE, (200, 1000));"
        "print(_reserve_descriptors(), resource.getrlimit(resource.RLIMIT_NOFILE)[0])"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"872", b"1000"]
