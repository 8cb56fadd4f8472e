import numpy as np
import pytest

from benchmarks.group_rates import compare_group_rates


def compare_cells(cells, repeat_count=1):
    """`cells` has (group, stratum, event_count, total). Each observation is its own cluster."""
    rows = [
        (index < event_count, group, stratum)
        for group, stratum, event_count, total in cells
        for index in range(total)
    ]
    is_event, groups, strata = np.repeat(rows, repeat_count, axis=0).T
    clusters = np.arange(len(rows)).repeat(repeat_count)
    return compare_group_rates(is_event, groups=groups, strata=strata, clusters=clusters)


def test_a_gap_that_strata_explain_is_zero():
    """The raw rates are 0.58 and 0.82."""
    for rate, gap in compare_cells(
        [(0, 0, 40, 80), (0, 1, 18, 20), (1, 0, 10, 20), (1, 1, 72, 80)]
    ):
        assert rate.value == pytest.approx(0.7)
        assert gap.value == pytest.approx(0)
        assert gap.low < 0 < gap.high


def test_intervals_match_the_binomial_standard_error():
    (rate, gap), _ = compare_cells([(0, 0, 100, 200), (1, 0, 160, 200)])
    assert rate == pytest.approx((0.5, 0.431, 0.569), abs=0.01)
    assert gap == pytest.approx((-0.3, -0.389, -0.211), abs=0.01)


def test_copies_within_a_cluster_do_not_narrow_the_intervals():
    cells = [(0, 0, 10, 20), (1, 0, 15, 20)]
    np.testing.assert_allclose(compare_cells(cells, repeat_count=5), compare_cells(cells))


def test_a_stratum_that_lacks_a_group_is_left_out():
    (rate, _), _ = compare_cells([(0, 0, 5, 10), (0, 1, 10, 10), (1, 0, 2, 10)])
    assert rate.value == pytest.approx(0.5)


def test_groups_without_a_shared_stratum_are_rejected():
    with pytest.raises(ValueError, match="no stratum"):
        compare_cells([(0, 0, 5, 10), (1, 1, 2, 10)])
