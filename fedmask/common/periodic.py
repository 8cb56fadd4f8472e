"""Recurring tasks that continue after an error, such as a full disk."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from fedmask.common.background import log_exception
from fedmask.common.errors import FedmaskError, format_error
from fedmask.common.logging import logger

_STOP_TIMEOUT_SECONDS = 5


class PeriodicTask:
    """Calls `function` repeatedly. An error is logged once for as long as it recurs."""

    def __init__(self, function: Callable[[], object]) -> None:
        self._function = function
        unwrapped = function.func if isinstance(function, partial) else function
        self._name: str = getattr(unwrapped, "__name__", type(unwrapped).__name__)
        self._last_error_key: str | None = None

    def run_once(self) -> None:
        """Call the function, and log any exception instead of raising it."""
        try:
            self._function()
        except (FedmaskError, OSError) as error:
            message = format_error(error)
            if message != self._last_error_key:
                logger.warning("%s", message)
            self._last_error_key = message
        except Exception as error:  # noqa: BLE001 - a bug in one task must not stop the others
            # The message may have an address or a time, which differs in each call.
            if type(error).__name__ != self._last_error_key:
                log_exception(f"Task '{self._name}'", error)
            self._last_error_key = type(error).__name__
        else:
            self._last_error_key = None

    @contextmanager
    def run_in_background(self, interval_seconds: float) -> Iterator[None]:
        """Run the task now and after each interval, on a daemon thread, during the block.

        The end of the block waits at most `_STOP_TIMEOUT_SECONDS` for a call that is under way.
        """
        stop_requested = threading.Event()

        def run_until_stopped() -> None:
            self.run_once()
            while not stop_requested.wait(interval_seconds):
                self.run_once()

        thread = threading.Thread(target=run_until_stopped, name=self._name, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop_requested.set()
            thread.join(_STOP_TIMEOUT_SECONDS)
