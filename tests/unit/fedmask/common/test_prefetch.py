from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from fedmask.common.prefetch import prefetch_map, submit_bounded


def test_results_keep_input_order():
    results = [(item, future.result()) for item, future in prefetch_map(str, range(100))]
    assert results == [(item, str(item)) for item in range(100)]


def test_lookahead_is_bounded():
    items = count()
    with ThreadPoolExecutor(1) as pool:
        next(submit_bounded(pool, str, items, max_pending=3))
    assert next(items) == 4


def test_items_before_a_source_failure_are_yielded():
    def generate_items():
        yield 1
        raise ValueError("source failed")

    results = prefetch_map(str, generate_items())
    assert next(results)[1].result() == "1"
    with pytest.raises(ValueError, match="source failed"):
        next(results)
