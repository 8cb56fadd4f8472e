"""Hiding how long a task on private data takes."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

_MIN_SECONDS = 0.125


@contextmanager
def pad_duration() -> Iterator[None]:
    """Sleep after the block until its duration in seconds is a power of 2, unless it raises."""
    start_time = time.monotonic()
    yield
    elapsed_seconds = time.monotonic() - start_time
    padded_seconds = 2.0 ** math.ceil(math.log2(max(elapsed_seconds, _MIN_SECONDS)))
    time.sleep(max(padded_seconds - elapsed_seconds, 0))
