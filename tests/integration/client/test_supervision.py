"""`SupervisedProcess` with real child processes."""

from contextlib import ExitStack

import psutil
import pytest

from fedmask_client.processes.supervisor import (
    ProcessFailure,
    SupervisedProcess,
    SupervisionTimeouts,
)
from tests.helpers import process_targets
from tests.helpers.waiting import wait_until


@pytest.fixture
def supervise():
    """A function that returns a `SupervisedProcess` and the list of its received messages."""

    def create_process(target, **timeouts):
        messages = []
        process = SupervisedProcess(target, SupervisionTimeouts(**timeouts), messages.append)
        stack.callback(process.stop)
        return process, messages

    with ExitStack() as stack:
        yield create_process


def poll_until(process, condition):
    def poll_and_check():
        process.poll_and_restart()
        return condition()

    wait_until(poll_and_check)


def test_messages_and_graceful_stop(supervise):
    process, messages = supervise(process_targets.echo_messages, shutdown_timeout=60)
    poll_until(process, lambda: messages)
    process.send("ping")
    wait_until(lambda: "ping" in messages)
    process.stop()
    wait_until(lambda: "interrupted" in messages)
    assert not psutil.pid_exists(messages[0])
    assert process.failure is None


def test_process_without_heartbeat_is_killed_and_restarted(supervise):
    process, process_ids = supervise(
        process_targets.echo_messages, heartbeat_timeout=0.1, initial_restart_delay=0.01
    )
    poll_until(process, lambda: process.failure)
    assert process.failure == ProcessFailure(
        "the process exited with status -9", is_user_error=False
    )
    poll_until(process, lambda: len(process_ids) == 2)
    assert process_ids[0] != process_ids[1]
    assert process.failure is None


def test_user_error_is_reported(supervise):
    process, messages = supervise(process_targets.raise_user_error)
    poll_until(process, lambda: process.failure)
    assert process.failure.message == "device=tpu: unknown device; choose cpu"
    assert process.failure.is_user_error
    assert messages == []


def test_stop_kills_after_the_shutdown_timeout(supervise):
    process, process_ids = supervise(process_targets.ignore_sigterm, shutdown_timeout=0.05)
    poll_until(process, lambda: process_ids)
    process.stop()
    assert not psutil.pid_exists(process_ids[0])


def test_failed_thread_ends_its_process_as_a_crash(supervise, capfd):
    process, _ = supervise(process_targets.fail_in_thread)
    poll_until(process, lambda: process.failure)
    assert process.failure == ProcessFailure("the process exited with status 1", False)
    assert "Thread 'divider' failed with an unexpected ZeroDivisionError" in capfd.readouterr().err
