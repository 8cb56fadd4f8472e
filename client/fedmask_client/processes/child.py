"""The code that runs inside a supervised process, around its target function."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import NoReturn

from fedmask.common.background import ThreadFailedError, exit_on_thread_failure, log_exception
from fedmask.common.errors import FedmaskError, format_error
from fedmask.common.logging import log_to_stderr
from fedmask_client.processes.pipe import MessagePipe

type ProcessTarget = Callable[[MessagePipe], None]
"""A picklable function that a child process calls with its end of the pipe."""


def run_child_process(connection: Connection, target: ProcessTarget) -> NoReturn:
    """Call `target`, and exit with status 0 if it returns or 1 if any thread raises.

    SIGTERM raises `KeyboardInterrupt` in `target`, so that it can save its state. An error that
    the user can fix is sent to the parent as a `FedmaskError`.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C, and sends SIGTERM.
    signal.signal(signal.SIGTERM, _raise_interrupt_once)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    pipe = MessagePipe(connection)
    exit_status = 1
    with log_to_stderr():
        try:
            with exit_on_thread_failure():
                target(pipe)
            exit_status = 0
        except (KeyboardInterrupt, ThreadFailedError):
            pass  # A thread's exception has been logged, and is not the user's to fix.
        except (FedmaskError, OSError) as error:
            pipe.send(FedmaskError(format_error(error)))
        except Exception as error:  # noqa: BLE001 - a bug, which is logged before the restart
            log_exception("A child process", error)
    sys.stderr.flush()
    os._exit(exit_status)  # A normal exit could block on threads inside FFmpeg or torch.


def _raise_interrupt_once(*_: object) -> NoReturn:
    """Ignore further SIGTERMs: a service manager sends one, and then the parent sends another."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
