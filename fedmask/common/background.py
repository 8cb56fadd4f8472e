"""Failures outside the main thread, which would otherwise leave a process partly running."""

import signal
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from fedmask.common.errors import FedmaskError, format_error
from fedmask.common.logging import logger

_FAILURE_SIGNAL = signal.SIGUSR1


class ThreadFailedError(FedmaskError):
    """A background thread ended with an exception."""


class _ThreadFailureInterrupt(BaseException):
    """Unwinds the main thread. Like `KeyboardInterrupt`, it passes `except Exception`."""


def log_exception(task_name: str, error: BaseException) -> None:
    """Log that `task_name` failed: in one line if a user can fix it, else with the traceback."""
    if isinstance(error, FedmaskError | OSError):
        logger.error("%s failed: %s", task_name, format_error(error))
        return
    logger.error("%s failed with an unexpected %s:", task_name, type(error).__name__)
    # The log handler escapes line breaks, and removes credentials from each line.
    for line in "".join(traceback.format_exception(error)).splitlines():
        logger.error("%s", line)


@contextmanager
def exit_on_thread_failure() -> Iterator[None]:
    """Log an uncaught exception in any thread, a library's too, and end the block.

    The main thread is interrupted as by Ctrl-C, so it cleans up, and a supervisor can restart the
    process. Only the main thread can be interrupted: on another one, this has no effect.

    Raises:
        ThreadFailedError: A thread ended with an exception.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    main_thread_id = threading.get_ident()
    failed_names: list[str] = []
    is_interruptible = True

    def report_failure(failure: threading.ExceptHookArgs) -> None:
        name = failure.thread.name if failure.thread else "unknown"
        failed_names.append(name)
        try:
            log_exception(f"Thread '{name}'", failure.exc_value or failure.exc_type())
        finally:  # Logging fails if standard error is closed.
            signal.pthread_kill(main_thread_id, _FAILURE_SIGNAL)

    def interrupt_main_thread(*_: object) -> None:
        nonlocal is_interruptible
        if failed_names and is_interruptible:
            is_interruptible = False  # A second failure must not abort the cleanup.
            raise _ThreadFailureInterrupt

    # The signal handler is never removed: by default, a late signal would kill the process.
    signal.signal(_FAILURE_SIGNAL, interrupt_main_thread)
    previous_hook = threading.excepthook
    threading.excepthook = report_failure
    try:
        yield
    except _ThreadFailureInterrupt:
        raise ThreadFailedError(
            f"stopped because thread '{failed_names[0]}' failed",
            "see the log above, and start it again",
        ) from None
    finally:
        is_interruptible = False
        threading.excepthook = previous_hook
