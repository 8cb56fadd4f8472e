import numpy as np
import pytest

from fedmask.federation.adapter import GradientSum, flatten_adapter, replace_adapter
from fedmask_server.federation.adapter_optimizer import AdapterOptimizer

CHANNEL_COUNT = 50
STATE = {
    f"norm.{name}": np.zeros(CHANNEL_COUNT, np.float32)
    for name in ("weight", "bias", "running_mean")
}
DIRECTION = np.full(2 * CHANNEL_COUNT, 0.1)


def measure_step(total):
    optimizer = AdapterOptimizer(STATE, anchor=STATE)
    optimizer.apply_gradient(total)
    return np.linalg.norm(flatten_adapter(optimizer.get_weights()))


def test_step_shrinks_as_the_noise_rises():
    steps = [measure_step(GradientSum(10 * DIRECTION, 1000, std**2)) for std in (0, 8, 80)]

    assert steps[0] > 1.5 * steps[1] > 20 * steps[2] > 0


@pytest.mark.parametrize("group_count", [-5, 0, 1e6])
@pytest.mark.parametrize("noise_variance", [0, 1, 1e9])
def test_step_is_bounded_for_any_sum(group_count, noise_variance):
    assert measure_step(GradientSum(1e9 * DIRECTION, group_count, noise_variance)) < 0.5


@pytest.mark.parametrize("curvature", [0.25, 0.8, 3])
def test_round_converges_even_if_its_first_step_overshoots(curvature):
    minimum = 0.01 * DIRECTION
    optimizer = AdapterOptimizer(STATE, anchor=STATE)

    for _ in range(2):
        gradient = curvature * (flatten_adapter(optimizer.get_weights()) - minimum)
        optimizer.apply_gradient(GradientSum(1000 * gradient, 1000))

    assert np.linalg.norm(flatten_adapter(optimizer.get_weights()) - minimum) < 0.002


def test_adapter_returns_toward_the_anchor_without_a_gradient():
    optimizer = AdapterOptimizer(replace_adapter(STATE, DIRECTION), anchor=STATE)

    optimizer.apply_gradient(GradientSum(0 * DIRECTION, 1000))

    assert 0.9 < np.linalg.norm(flatten_adapter(optimizer.get_weights())) < 0.999
