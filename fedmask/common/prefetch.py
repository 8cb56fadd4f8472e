"""Ordered, bounded thread-pool maps, for work that releases the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from fedmask.common.resources import get_cpu_count

WORKER_COUNT = min(get_cpu_count(), 16)


def prefetch_map[T, R](
    function: Callable[[T], R], items: Iterable[T]
) -> Iterator[tuple[T, Future[R]]]:
    """Run `submit_bounded` on a new pool of `WORKER_COUNT` threads."""
    with ThreadPoolExecutor(WORKER_COUNT) as pool:
        yield from submit_bounded(pool, function, items, max_pending=2 * WORKER_COUNT)


def submit_bounded[T, R](
    pool: ThreadPoolExecutor, function: Callable[[T], R], items: Iterable[T], *, max_pending: int
) -> Iterator[tuple[T, Future[R]]]:
    """Yield each item with the future of `function(item)`, in order, `max_pending` items ahead.

    If iterating over `items` raises, the items before the failure are yielded first.
    """
    pending: deque[tuple[T, Future[R]]] = deque()
    try:
        for item in items:
            pending.append((item, pool.submit(function, item)))
            if len(pending) > max_pending:
                yield pending.popleft()
    except Exception:
        yield from pending
        raise
    yield from pending
