"""Listening sockets, and serving an ASGI app on one from a background thread."""

import ipaddress
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from fedmask.common.background import log_exception
from fedmask.common.errors import NetworkError
from fedmask.web.bounded_server import BoundedServer

LOOPBACK_ADDRESS = "127.0.0.1"

_KEEP_ALIVE_SECONDS = 75
_SHUTDOWN_TIMEOUT_SECONDS = 2


def open_listener(host: str | None, port: int) -> socket.socket:
    """Open a listening TCP socket on `host`, or on all addresses if `host` is None.

    Raises:
        NetworkError: The address cannot be bound, usually because `port` is in use.
    """
    is_dual_stack = host is None and socket.has_dualstack_ipv6()
    address = host or ""
    family = socket.AF_INET6 if is_dual_stack or ":" in address else socket.AF_INET
    try:
        listener = socket.create_server(
            (address, port), family=family, dualstack_ipv6=is_dual_stack
        )
    except OSError as error:
        # `create_server` appends the address in parentheses.
        cause = (error.strerror or "").partition(" (")[0]
        raise NetworkError(f"cannot listen on port {port} ({cause})", "free the port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def resolve_loopback_address(host: str) -> str | None:
    """Return the IP address of `host` if it is a loopback host, without a DNS lookup."""
    try:
        return host if ipaddress.ip_address(host).is_loopback else None
    except ValueError:
        return LOOPBACK_ADDRESS if host == "localhost" else None


@contextmanager
def serve_app(
    app: ASGIApp, listener: socket.socket, credentials_path: Path | None = None
) -> Iterator[ssl.SSLContext | None]:
    """Serve `app` on `listener` during the block.

    With `credentials_path`, a PEM file with a key and its certificate, the app is served over
    TLS with the limits of `BoundedServer`, and the yielded context can load a renewed certificate.
    """
    config = uvicorn.Config(
        _log_failures(app),
        ssl_certfile=credentials_path,
        interface="asgi3",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        access_log=False,
        log_level="critical",
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
    )
    config.load()
    server = BoundedServer(config, listener) if credentials_path else uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="listener", daemon=True)
    thread.start()
    try:
        yield config.ssl
    finally:
        server.should_exit = True
        thread.join()


def _log_failures(app: ASGIApp) -> ASGIApp:
    """Log a request handler's exception. uvicorn's log is off, since any stranger can fill it."""

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await app(scope, receive, send)
        except ClientDisconnect:
            return
        except Exception as error:
            log_exception(f"The request for {scope['path']!r}", error)
            raise  # uvicorn responds with status 500.

    return handle_request
