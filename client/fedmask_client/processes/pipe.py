"""The message pipe between a parent process and its child."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection


class MessagePipe:
    """One end of a duplex pipe. Any thread may send; one thread iterates to receive."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._send_lock = threading.Lock()

    def send(self, message: object) -> None:
        """Send a picklable `message`, or drop it if the other process has exited."""
        with self._send_lock, suppress(OSError):
            self._connection.send(message)

    def __iter__(self) -> Iterator[object]:
        """Yield the received messages until the other process exits."""
        with suppress(EOFError, OSError):
            while True:
                yield self._connection.recv()
