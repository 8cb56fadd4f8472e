import numpy as np
import pytest

from fedmask.federation.evaluation import EvaluationTable, count_outcomes


def test_faces_of_a_group_share_a_weight_of_one():
    table = count_outcomes(
        candidate=np.array([True, True, False, False, True]),
        published=np.array([True, False, True, False, False]),
        groups=np.array([7, 7, 7, 7, 2]),
    )

    assert table == EvaluationTable(0.25, 1.25, 0.25, 0.25)
    assert table.group_count == 2


def test_noised_table_survives_encoding():
    table = EvaluationTable(5, 0, 1, 2).add_noise(np.array([1, -1, 0.1, 0]), noise_multiplier=3)

    assert EvaluationTable.decode(table.encode()) == pytest.approx((8, -3, 1.3, 2, 9), abs=1e-3)
