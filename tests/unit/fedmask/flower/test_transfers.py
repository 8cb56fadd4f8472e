import pytest

from fedmask.flower.transfers import MIN_RANGE_BYTES, RangeSizer


@pytest.mark.parametrize(
    ("byte_count", "seconds", "expected_size"),
    [
        (100_000, 0, 500_000),  # the maximum
        (100_000, 2, 200_000),
        (100_000, 8, 50_000),
        (100_000, 1000, MIN_RANGE_BYTES),
        (500, 1, 100_000),  # the end of a body
        (40_000, 8, 20_000),
    ],
)
def test_range_size_follows_the_bandwidth(byte_count, seconds, expected_size):
    assert RangeSizer(500_000).compute_next_size(100_000, byte_count, seconds) == expected_size


def test_failed_range_is_followed_by_the_smallest():
    def time_out(_):
        raise TimeoutError

    sizer = RangeSizer(500_000)
    sizer.size = 500_000
    with pytest.raises(TimeoutError):
        sizer.transfer_range(time_out)
    assert sizer.size == MIN_RANGE_BYTES
