import pytest

from fedmask_server.storage.versions import Rollback, compute_abandoned_rounds


@pytest.mark.parametrize(
    ("last_rounds_and_versions", "expected"),
    [
        ([], []),
        ([(18, 18)], []),
        ([(18, 12)], [(13, 18)]),
        ([(18, 12), (18, 15)], [(16, 18)]),
        ([(18, 12), (18, 18)], []),
        ([(10, 5), (18, 15)], [(6, 10), (16, 18)]),
        ([(10, 5), (18, 8)], [(9, 18)]),
        ([(10, 5), (18, 2), (20, 11)], [(6, 10), (12, 20)]),
    ],
)
def test_abandoned_rounds_are_those_outside_the_ancestry(last_rounds_and_versions, expected):
    rollbacks = [Rollback("", *pair) for pair in last_rounds_and_versions]
    assert compute_abandoned_rounds(rollbacks) == expected
