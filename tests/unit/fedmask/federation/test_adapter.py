import numpy as np
import pytest

from fedmask.federation.adapter import GradientSum, flatten_adapter, replace_adapter
from fedmask.federation.vectors import add_serialized, serialize_vector

STATE = {
    "conv.weight": np.ones((2, 3), np.float32),
    "norm.weight": np.array([1, 2], np.float32),
    "norm.bias": np.array([3, 4], np.float32),
    "norm.running_mean": np.array([5, 6], np.float32),
    "norm.running_var": np.array([7, 8], np.float32),
}


def test_adapter_holds_only_scales_and_shifts():
    assert flatten_adapter(STATE).tolist() == [1, 2, 3, 4]

    replaced = replace_adapter(STATE, np.array([9.0, 8, 7, 6]))

    assert flatten_adapter(replaced).tolist() == [9, 8, 7, 6]
    assert [name for name in STATE if replaced[name] is not STATE[name]] == [
        "norm.weight",
        "norm.bias",
    ]


def test_encoded_sums_add_up():
    total = GradientSum(np.array([-1.5, 0.25]), -3, 4).encode()

    add_serialized(total, serialize_vector(GradientSum(np.array([0.5, 2]), 10, 1).encode()))

    decoded = GradientSum.decode(total)
    assert decoded.gradient.tolist() == [-1, 2.25]
    assert (decoded.group_count, decoded.noise_variance) == (7, 5)


def test_one_group_moves_the_release_by_one_over_the_noise_multiplier():
    noise = GradientSum(np.zeros(1), 0).add_noise(np.ones(2), noise_multiplier=2)

    distance_in_deviations = np.hypot(1 / noise.gradient[0], 1 / noise.group_count)

    assert distance_in_deviations == pytest.approx(1 / 2)
    assert noise.noise_variance == pytest.approx(noise.gradient[0] ** 2)
    assert noise.count_noise_std == pytest.approx(noise.group_count)
