"""An HTTP server on loopback."""

import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer

_SHUTDOWN_POLL_SECONDS = 0.05


class _SilentServer(ThreadingHTTPServer):
    def handle_error(self, request, client_address):
        """Ignore the error. Clients under test may disconnect before the response ends."""


@contextmanager
def serve_http(handler_class, tls_context=None):
    """Serve `handler_class` on a free port without logging, and yield the base URL."""

    class SilentHandler(handler_class):
        def log_message(self, *_):
            pass

    with _SilentServer(("127.0.0.1", 0), SilentHandler) as server:
        if tls_context:
            server.socket = tls_context.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        thread = threading.Thread(
            target=server.serve_forever, args=(_SHUTDOWN_POLL_SECONDS,), daemon=True
        )
        thread.start()
        try:
            yield f"{'https' if tls_context else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
