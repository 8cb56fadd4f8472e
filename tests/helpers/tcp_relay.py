"""A TCP relay on loopback that simulates network outages and slow links."""

import select
import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import override

_POLL_INTERVAL_SECONDS = 0.05
_BUFFER_BYTES = 2**16


class LinkDirection:
    """One direction of a link, whose bandwidth all connections share.

    Attributes:
        bytes_per_second: The bandwidth, or None for no limit. It may be changed at any time.
        forwarded_bytes: The total so far, including TLS and HTTP overhead.
    """

    def __init__(self, bytes_per_second: float | None) -> None:
        self.bytes_per_second = bytes_per_second
        self.forwarded_bytes = 0
        self._busy_until = 0.0
        self._lock = threading.Lock()

    def receive(self, source: socket.socket) -> bytes:
        """Read from `source`, and return the data when the link has transmitted it."""
        rate = self.bytes_per_second
        max_bytes = _BUFFER_BYTES if rate is None else max(int(rate * _POLL_INTERVAL_SECONDS), 1)
        data = source.recv(max_bytes)
        with self._lock:
            self.forwarded_bytes += len(data)
            now = time.monotonic()
            self._busy_until = max(self._busy_until, now) + (len(data) / rate if rate else 0)
            delay = self._busy_until - now
        time.sleep(delay)
        return data


class TcpRelay(socketserver.ThreadingTCPServer):
    """Forwards the connections to its own free `port` to `upstream_port`.

    Attributes:
        uplink: The direction toward `upstream_port`.
        downlink: The opposite direction.
    """

    daemon_threads = True
    allow_reuse_address = True

    def __init__(self, upstream_port: int, bytes_per_second: float | None = None) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.port = self.server_address[1]
        self.upstream_port = upstream_port
        self.uplink = LinkDirection(bytes_per_second)
        self.downlink = LinkDirection(bytes_per_second)
        self._outage_end_time = 0.0

    def set_bandwidth(self, bytes_per_second: float | None) -> None:
        """Limit each direction, also of open connections. None removes the limit."""
        self.uplink.bytes_per_second = bytes_per_second
        self.downlink.bytes_per_second = bytes_per_second

    def start_outage(self, seconds: float) -> None:
        """Close all connections, and each new one for the next `seconds`."""
        self._outage_end_time = time.monotonic() + seconds

    @override
    def finish_request(self, request: object, client_address: object) -> None:
        assert isinstance(request, socket.socket)
        start_time = time.monotonic()
        upstream_address = ("127.0.0.1", self.upstream_port)
        with suppress(OSError), socket.create_connection(upstream_address) as upstream:
            arguments = (upstream, request, self.downlink, start_time)
            downlink_thread = threading.Thread(target=self._forward, args=arguments, daemon=True)
            downlink_thread.start()
            self._forward(request, upstream, self.uplink, start_time)
            downlink_thread.join()

    def _forward(
        self,
        source: socket.socket,
        destination: socket.socket,
        direction: LinkDirection,
        start_time: float,
    ) -> None:
        """Forward until `source` closes or an outage starts, and then end the other direction."""
        with suppress(OSError):
            destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while self._outage_end_time < start_time:
                if select.select([source], [], [], _POLL_INTERVAL_SECONDS)[0]:
                    data = direction.receive(source)
                    if not data:
                        break
                    destination.sendall(data)
        with suppress(OSError):
            destination.shutdown(socket.SHUT_RDWR)


@contextmanager
def run_tcp_relay(upstream_port: int, bytes_per_second: float | None = None) -> Iterator[TcpRelay]:
    """Serve a `TcpRelay` from a thread for the duration of the block."""
    with TcpRelay(upstream_port, bytes_per_second) as relay:
        threading.Thread(
            target=relay.serve_forever, args=(_POLL_INTERVAL_SECONDS,), daemon=True
        ).start()
        try:
            yield relay
        finally:
            relay.shutdown()
