"""Retries with exponential backoff."""

from collections.abc import Callable

from tenacity import Retrying, retry_if_exception_type


class ExponentialBackoff:
    """Delays that double from `initial_seconds` up to `max_seconds`, until `reset`."""

    def __init__(self, *, initial_seconds: float, max_seconds: float) -> None:
        self._initial_seconds = initial_seconds
        self._max_seconds = max_seconds
        self._next_seconds = initial_seconds

    def get_next_delay(self) -> float:
        """Return the seconds to wait now, and double the following delay."""
        delay = self._next_seconds
        self._next_seconds = min(2 * delay, self._max_seconds)
        return delay

    def reset(self) -> None:
        """Start from `initial_seconds` again, after the operation has made progress."""
        self._next_seconds = self._initial_seconds


def retry_with_backoff[T, E: Exception](
    operation: Callable[[], T],
    *,
    retry_on: type[E],
    backoff: ExponentialBackoff,
    on_error: Callable[[E], None],
) -> T:
    """Call `operation` until it returns. After each `retry_on` error, call `on_error` and wait.

    A long-running `operation`, such as a connection, calls `backoff.reset()` when it succeeds.
    """

    def attempt() -> T:
        try:
            return operation()
        except retry_on as error:
            on_error(error)
            raise

    retrying = Retrying(
        retry=retry_if_exception_type(retry_on), wait=lambda _: backoff.get_next_delay()
    )
    return retrying(attempt)
