"""Child processes that are restarted when they exit or hang, and never outlive their parent."""

import multiprocessing
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.process import BaseProcess

from fedmask.common.errors import FedmaskError
from fedmask.common.retry import ExponentialBackoff
from fedmask_client.processes.child import ProcessTarget, run_child_process
from fedmask_client.processes.pipe import MessagePipe


@dataclass(frozen=True, kw_only=True)
class SupervisionTimeouts:
    """The timing of a `SupervisedProcess`, in seconds.

    Attributes:
        heartbeat_timeout: A process that sends no message for this long is killed. None disables
            the check.
        startup_timeout: Added to `heartbeat_timeout` before the first message.
        shutdown_timeout: The time between SIGTERM and SIGKILL.
        initial_restart_delay: It doubles with each restart, up to `max_restart_delay`.
        max_restart_delay: The upper bound of the restart delay.
        stable_uptime: A process that ran for this long resets the restart delay.
    """

    heartbeat_timeout: float | None = None
    startup_timeout: float = 30
    shutdown_timeout: float = 3
    initial_restart_delay: float = 0.5
    max_restart_delay: float = 60
    stable_uptime: float = 15


@dataclass(frozen=True)
class ProcessFailure:
    """Why a process exited. `is_user_error` is false for a crash, a signal or a hang."""

    message: str
    is_user_error: bool


@dataclass(frozen=True)
class _Child:
    process: BaseProcess
    pipe: MessagePipe
    receiver_thread: threading.Thread
    start_time: float


class SupervisedProcess:
    """Runs `target` in a child process. The owner calls `poll_and_restart` periodically.

    Args:
        target: The function to run.
        timeouts: When to kill and restart the process.
        on_message: Called on a background thread with each message from the process.

    Attributes:
        failure: Why the last process exited, until its replacement sends a message.
    """

    def __init__(
        self,
        target: ProcessTarget,
        timeouts: SupervisionTimeouts,
        on_message: Callable[[object], None] = lambda _: None,
    ) -> None:
        self.failure: ProcessFailure | None = None
        self._target = target
        self._timeouts = timeouts
        self._on_message = on_message
        self._restart_backoff = ExponentialBackoff(
            initial_seconds=timeouts.initial_restart_delay, max_seconds=timeouts.max_restart_delay
        )
        self._child: _Child | None = None
        self._next_start_time = 0.0
        self._last_heartbeat_time = 0.0
        self._is_stop_requested = False
        self._exit_error: FedmaskError | None = None

    def poll_and_restart(self) -> None:
        """Start the process if that is due, record its exit, or kill it if it hangs."""
        now = time.monotonic()
        if self._child is None:
            if now >= self._next_start_time:
                self._start_child(now)
        elif not self._child.receiver_thread.is_alive():
            self._reap_child(self._child, now)
        elif self._is_heartbeat_overdue(now):
            self._child.process.kill()

    def send(self, message: object) -> None:
        """Send `message` to the process, or drop it if none is running."""
        if child := self._child:
            child.pipe.send(message)

    def request_stop(self) -> None:
        """Send SIGTERM once, without waiting, so that the process saves its state and exits."""
        if self._child and not self._is_stop_requested:
            self._is_stop_requested = True
            self._child.process.terminate()

    def stop(self) -> None:
        """End the process, by SIGKILL if necessary. The next poll starts a new one at once."""
        self.request_stop()
        if self._child:
            self._child.process.join(self._timeouts.shutdown_timeout)
            self._child.process.kill()
            self._child.process.join()
        self._child = None
        self._next_start_time = 0.0

    def _start_child(self, now: float) -> None:
        context = multiprocessing.get_context("spawn")
        parent_connection, child_connection = context.Pipe()
        with child_connection:  # Closed here, so that the pipe ends when the child exits.
            process = context.Process(
                target=run_child_process, args=(child_connection, self._target)
            )
            process.start()
        pipe = MessagePipe(parent_connection)
        receiver_thread = threading.Thread(
            target=self._receive_messages, args=(pipe,), name="receiver", daemon=True
        )
        self._child = _Child(process, pipe, receiver_thread, start_time=now)
        self._last_heartbeat_time = now + self._timeouts.startup_timeout
        self._is_stop_requested = False
        self._exit_error = None
        receiver_thread.start()

    def _reap_child(self, child: _Child, now: float) -> None:
        """Record why `child` exited, and schedule its restart."""
        child.process.join()
        self._child = None
        if self._exit_error:
            self.failure = ProcessFailure(str(self._exit_error), is_user_error=True)
        elif exit_status := child.process.exitcode:
            message = f"the process exited with status {exit_status}"
            self.failure = ProcessFailure(message, is_user_error=False)
        if now - child.start_time > self._timeouts.stable_uptime:
            self._restart_backoff.reset()
        self._next_start_time = now + self._restart_backoff.get_next_delay()

    def _is_heartbeat_overdue(self, now: float) -> bool:
        timeout = self._timeouts.heartbeat_timeout
        return timeout is not None and now - self._last_heartbeat_time > timeout

    def _receive_messages(self, pipe: MessagePipe) -> None:
        for message in pipe:
            if isinstance(message, FedmaskError):
                self._exit_error = message
            else:
                self._last_heartbeat_time = time.monotonic()
                self.failure = None
                self._on_message(message)
