import numpy as np
import pytest

from fedmask.federation.adapter import MAX_TRAINING_GROUPS, GradientSum
from fedmask.federation.evaluation import MAX_EVALUATION_GROUPS, EvaluationTable
from fedmask_server.federation.plausibility import (
    is_evaluation_plausible,
    is_gradient_sum_plausible,
    is_mean_delta_plausible,
)
from tests.helpers.federation import make_train_config

DIRECTION = np.full(400, 1 / 20)


@pytest.mark.parametrize("noise_multiplier", [0, 1, 300])
@pytest.mark.parametrize("fraction", [0, 1])
def test_extreme_honest_sums_are_plausible(noise_multiplier, fraction):
    rng = np.random.default_rng(0)
    group_count = fraction * MAX_TRAINING_GROUPS
    aligned = GradientSum(group_count * DIRECTION, group_count)
    table = EvaluationTable(fraction * MAX_EVALUATION_GROUPS)
    for _ in range(100):
        noised_sum = aligned.add_noise(rng.normal(size=401), noise_multiplier)
        noised_table = table.add_noise(rng.normal(size=4), noise_multiplier)
        assert is_gradient_sum_plausible(GradientSum.decode(noised_sum.encode()), 1)
        assert is_evaluation_plausible(EvaluationTable.decode(noised_table.encode()), 1)


@pytest.mark.parametrize(
    ("norm", "group_count", "noise_variance"),
    [(200, 100, 1), (0, 4 * MAX_TRAINING_GROUPS, 1), (0, -40, 1), (0, 100, -1)],
)
def test_impossible_gradient_sum_is_implausible(norm, group_count, noise_variance):
    total = GradientSum(norm * DIRECTION, group_count, noise_variance)
    assert not is_gradient_sum_plausible(total, 3)


@pytest.mark.parametrize("values", [(10_000, 0, 0, 0, 9), (90, 0, -30, 0, 9), (9, 0, 0, 0, -1)])
def test_impossible_evaluation_is_implausible(values):
    assert not is_evaluation_plausible(EvaluationTable(*values), 4)


@pytest.mark.parametrize(("value", "expected"), [(1.0, True), (1.5, False)])
def test_delta_is_bounded_by_a_learning_rate_in_each_step(value, expected):
    delta = {"w": np.array([value, -value]), "running_var": np.array([99.0])}
    assert is_mean_delta_plausible(delta, make_train_config(clipping_range=1.5)) is expected
