import sys
import threading
import time

import pytest

from fedmask.common.background import ThreadFailedError, exit_on_thread_failure, log_exception
from fedmask.common.errors import StorageError
from fedmask.common.logging import log_to_stderr
from fedmask.common.periodic import PeriodicTask


def raise_storage_error():
    raise StorageError("the disk is full")


@pytest.mark.parametrize(
    ("target", "expected_text"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (sys.exit, "SystemExit"),
        (raise_storage_error, "Thread 'worker' failed: the disk is full"),
    ],
)
def test_failed_thread_interrupts_a_periodic_task(target, expected_text, caplog):
    def start_thread_and_sleep():
        threading.Thread(target=target, name="worker").start()
        time.sleep(10)

    previous_hook = threading.excepthook
    with pytest.raises(ThreadFailedError, match="'worker'"), exit_on_thread_failure():
        PeriodicTask(start_thread_and_sleep).run_once()
    assert expected_text in caplog.text
    assert threading.excepthook is previous_hook


def test_second_failure_does_not_abort_the_cleanup():
    cleanups = []

    def fail_twice():
        try:
            threading.Thread(target=raise_storage_error, name="first").start()
            time.sleep(10)
        finally:
            thread = threading.Thread(target=raise_storage_error, name="second")
            thread.start()
            thread.join()
            cleanups.append("complete")

    with pytest.raises(ThreadFailedError, match="'first'"), exit_on_thread_failure():
        fail_twice()
    assert cleanups == ["complete"]


def test_traceback_has_no_camera_password(capsys):
    with log_to_stderr():
        log_exception("A task", ValueError("rtsp://admin:s3cret@camera/stream"))
    assert "ValueError: rtsp://***\n" in capsys.readouterr().err
