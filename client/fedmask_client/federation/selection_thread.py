"""Model selection beside the connection to the server."""

import threading
import time
from collections.abc import Callable

from fedmask.common.periodic import PeriodicTask

POLL_INTERVAL_SECONDS = 0.5
_MAX_POSTPONEMENT_SECONDS = 30


class SelectionThread:
    """Calls `select` periodically in a daemon thread, and less often while the server is busy.

    The duration of a selection depends on the site's data, and on whether a model goes live. It
    must therefore not delay a reply, and its failure must not end the connection.
    """

    def __init__(self, select: Callable[[], None]) -> None:
        self._task = PeriodicTask(select)
        self._lock = threading.Lock()
        self._is_idle = threading.Event()

    def start(self) -> None:
        """Start the thread. It selects for the first time when the connection is idle."""
        threading.Thread(target=self._run_selections, name="selection", daemon=True).start()

    def report_connection(self, *, is_busy: bool) -> None:
        """Record whether messages keep arriving."""
        if is_busy:
            self._is_idle.clear()
        else:
            self._is_idle.set()

    def select_now(self) -> None:
        """Select in the calling thread, after any selection that is running."""
        with self._lock:
            self._task.run_once()

    def _run_selections(self) -> None:
        while True:
            self._is_idle.wait(_MAX_POSTPONEMENT_SECONDS)
            self.select_now()
            time.sleep(POLL_INTERVAL_SECONDS)
