"""Polling for a condition, and faking the wall clock."""

import datetime as dt
import time
from collections.abc import Callable

_POLL_INTERVAL_SECONDS = 0.05


def wait_until(condition: Callable[[], object], timeout: float = 120) -> None:
    """Poll `condition` until it returns a true value. Fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"condition is still false after {timeout} s"
        time.sleep(_POLL_INTERVAL_SECONDS)


def shift_clock(monkeypatch, module_name, **offset):
    """Add `timedelta(**offset)` to `datetime.now` in one module, and return the patched class."""

    class ShiftedDatetime(dt.datetime):
        @classmethod
        def now(cls, tz=None):
            return dt.datetime.now(tz) + dt.timedelta(**offset)

    monkeypatch.setattr(f"{module_name}.datetime", ShiftedDatetime)
    return ShiftedDatetime
