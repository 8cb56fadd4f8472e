import pytest

from fedmask.federation.weighting import compute_client_weight


def test_weight_is_coarse_and_capped():
    example_counts = [0, 1, 5, 7, 32, 47, 48, 63, 64, 999]
    percentages = [100 * compute_client_weight(count, 100) for count in example_counts]
    assert percentages == pytest.approx([0, 1, 4, 6, 32, 32, 48, 48, 64, 100])
