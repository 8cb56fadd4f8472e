"""A uvicorn server for a public port, on which clients cannot exhaust memory or file descriptors.

uvicorn limits neither the size of a request's headers, nor the time for sending them, nor the
number of connections. Without a free file descriptor, the process could not open its database.
"""

import asyncio
import resource
import socket
from contextlib import suppress
from typing import override

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MAX_CONNECTIONS = 4000  # A site has at most two, besides those of a lost link.
_RESERVED_DESCRIPTORS = 128
_MAX_HEADER_BYTES = 2**16
_RESPONSE_TIMEOUT_SECONDS = 180
_ACCEPT_RETRY_SECONDS = 0.1


class _BoundedProtocol(HttpToolsProtocol):
    """Aborts a connection that exceeds `_MAX_HEADER_BYTES` or `_RESPONSE_TIMEOUT_SECONDS`."""

    _header_bytes = 0  # All of the current request but its body.
    _abort_timer: asyncio.TimerHandle

    @override
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_abort_timer()

    @override
    def connection_lost(self, exc: Exception | None) -> None:
        self._abort_timer.cancel()
        super().connection_lost(exc)

    @override
    def data_received(self, data: bytes) -> None:
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > _MAX_HEADER_BYTES:
            self.transport.abort()

    @override
    def on_headers_complete(self) -> None:
        if self.pipeline:  # uvicorn would queue any number. It now responds with status 400.
            raise ValueError("more than one request is pipelined")
        super().on_headers_complete()

    @override
    def on_body(self, body: bytes) -> None:
        self._header_bytes -= len(body)
        super().on_body(body)

    @override
    def on_message_complete(self) -> None:
        self._header_bytes = 0
        super().on_message_complete()

    @override
    def on_response_complete(self) -> None:
        self._abort_timer.cancel()
        if not self.transport.is_closing():
            self._start_abort_timer()
        super().on_response_complete()

    def _start_abort_timer(self) -> None:
        self._abort_timer = self.loop.call_later(_RESPONSE_TIMEOUT_SECONDS, self.transport.abort)


class BoundedServer(uvicorn.Server):
    """Serves the app of `config` on `listener`, and closes connections beyond the limit."""

    def __init__(self, config: uvicorn.Config, listener: socket.socket) -> None:
        super().__init__(config)
        self._listener = listener
        self._max_connections = _reserve_descriptors()
        self._handshakes: set[asyncio.Task[None]] = set()

    @override
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        # The event loop's own accept loop has no limit, so uvicorn is given no socket.
        await super().startup(sockets=[])
        self._listener.setblocking(False)
        self._listener.listen(self.config.backlog)
        self._accept_task = asyncio.create_task(self._accept_connections())

    @override
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        tasks = [self._accept_task, *self._handshakes]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await super().shutdown(sockets=[self._listener])

    async def _accept_connections(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                connection, _ = await loop.sock_accept(self._listener)
            except OSError:
                await asyncio.sleep(_ACCEPT_RETRY_SECONDS)
                continue
            if len(self._handshakes) + len(self.server_state.connections) >= self._max_connections:
                connection.close()
            else:
                task = asyncio.create_task(self._open_connection(connection))
                self._handshakes.add(task)
                task.add_done_callback(self._handshakes.discard)
            await asyncio.sleep(0)  # `sock_accept` need not yield while connections are queued.

    async def _open_connection(self, connection: socket.socket) -> None:
        with suppress(OSError):  # The TLS handshake has failed or timed out.
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: _BoundedProtocol(self.config, self.server_state, self.lifespan.state),
                connection,
                ssl=self.config.ssl,
            )


def _reserve_descriptors() -> int:
    """Raise the soft limit on open files, usually 1,024, and return how many connections fit."""
    required_count = _MAX_CONNECTIONS + _RESERVED_DESCRIPTORS
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft_count, hard_count = (
        required_count if limit == resource.RLIM_INFINITY else min(limit, required_count)
        for limit in limits
    )
    if soft_count < hard_count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_count, limits[1]))
    return hard_count - _RESERVED_DESCRIPTORS
