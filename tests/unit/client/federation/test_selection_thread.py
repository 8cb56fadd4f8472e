import threading

from fedmask.common.errors import StorageError
from fedmask_client.federation.selection_thread import SelectionThread
from tests.helpers.waiting import wait_until


def test_selection_waits_for_idleness_blocks_no_reply_and_logs_a_bug(caplog):
    has_started = threading.Event()
    may_finish = threading.Event()

    def select_model():
        has_started.set()
        may_finish.wait(10)
        raise KeyError("a bug")

    thread = SelectionThread(select_model)
    thread.start()
    thread.report_connection(is_busy=True)
    assert not has_started.wait(0.05)

    thread.report_connection(is_busy=False)
    assert has_started.wait(10)
    thread.report_connection(is_busy=True)  # This returns while the selection is running.

    may_finish.set()
    wait_until(lambda: "KeyError: 'a bug'" in caplog.text, timeout=10)


def test_storage_error_is_only_logged(caplog):
    def select_model():
        raise StorageError("a stored crop is damaged")

    thread = SelectionThread(select_model)

    thread.select_now()

    assert "a stored crop is damaged" in caplog.text
