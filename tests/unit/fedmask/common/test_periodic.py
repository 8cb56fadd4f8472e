import threading
from functools import partial

from fedmask.common.errors import StorageError
from fedmask.common.periodic import PeriodicTask
from tests.helpers.waiting import wait_until


def test_recurring_error_is_logged_once_until_a_success(caplog):
    outcomes = [StorageError("a"), StorageError("a"), OSError("b"), None, OSError("b")]

    def raise_next_error():
        if error := outcomes.pop(0):
            raise error

    task = PeriodicTask(raise_next_error)
    while outcomes:
        task.run_once()
    assert caplog.messages == ["a", "b", "b"]


def test_programming_error_is_logged_once_with_its_traceback(caplog):
    def divide_by_zero(numerator):
        return numerator / 0

    task = PeriodicTask(partial(divide_by_zero, 1))
    task.run_once()
    task.run_once()
    assert (
        caplog.messages[0] == "Task 'divide_by_zero' failed with an unexpected ZeroDivisionError:"
    )
    assert caplog.text.count("Traceback") == 1


def test_background_thread_survives_a_bug_and_ends_with_its_block():
    threads = []

    def fail_in_thread():
        threads.append(threading.current_thread())
        raise KeyError("a bug")

    with PeriodicTask(fail_in_thread).run_in_background(0.001):
        wait_until(lambda: len(threads) > 1, timeout=10)
    assert not threads[0].is_alive()
