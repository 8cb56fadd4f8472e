from unittest.mock import Mock

import pytest

from fedmask.common.retry import ExponentialBackoff, retry_with_backoff


def test_delays_double_up_to_the_maximum_until_reset():
    backoff = ExponentialBackoff(initial_seconds=1, max_seconds=5)
    assert [backoff.get_next_delay() for _ in range(5)] == [1, 2, 4, 5, 5]
    backoff.reset()
    assert backoff.get_next_delay() == 1


def test_operation_is_repeated_until_it_returns():
    errors = [ConnectionError(1), ConnectionError(2)]
    reported = []
    backoff = ExponentialBackoff(initial_seconds=0.001, max_seconds=1)
    operation = Mock(side_effect=[*errors, "connected"])
    result = retry_with_backoff(
        operation, retry_on=ConnectionError, backoff=backoff, on_error=reported.append
    )
    assert (result, reported) == ("connected", errors)
    assert backoff.get_next_delay() == 0.004


@pytest.mark.parametrize("error_type", [KeyError, KeyboardInterrupt])
def test_other_errors_are_not_retried(error_type):
    backoff = ExponentialBackoff(initial_seconds=0, max_seconds=0)
    operation = Mock(side_effect=[error_type, "connected"])
    with pytest.raises(error_type):
        retry_with_backoff(operation, retry_on=ConnectionError, backoff=backoff, on_error=print)
