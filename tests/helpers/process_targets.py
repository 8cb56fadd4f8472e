"""Targets for `SupervisedProcess`. A spawned process cannot import them from a test module."""

import os
import signal
import threading
import time

from fedmask.common.errors import ConfigError


def echo_messages(pipe):
    """Send the process ID and then each received message. Send `"interrupted"` on SIGTERM."""
    try:
        pipe.send(os.getpid())
        for message in pipe:
            pipe.send(message)
    except KeyboardInterrupt:
        os.kill(os.getpid(), signal.SIGTERM)  # A second signal must not abort the cleanup.
        pipe.send("interrupted")
        raise


def raise_user_error(_pipe):
    """Fail with an error that the user can fix."""
    raise ConfigError("device=tpu: unknown device", "choose cpu")


def fail_in_thread(_pipe):
    """Sleep, while another thread raises."""
    threading.Thread(target=lambda: 1 / 0, name="divider").start()
    time.sleep(600)


def ignore_sigterm(pipe):
    """Send the process ID, and sleep until SIGKILL."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    pipe.send(os.getpid())
    time.sleep(600)
