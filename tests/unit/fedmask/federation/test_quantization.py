import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask.federation.messages import KernelRanges
from fedmask.federation.quantization import (
    compute_max_level,
    create_zero_update,
    decode_mean_update,
    encode_update,
)
from fedmask.federation.vectors import add_serialized, serialize_vector
from fedmask.federation.weighting import compute_client_weight
from tests.helpers.federation import make_train_config

KERNEL_RANGES = KernelRanges(inner=0.1, other=0.3)
SHAPES = {"inner": (8, 8, 3, 3), "pointwise": (8, 8, 1, 1), "stem": (8, 3, 3, 3), "head": (3, 8)}


def compute_quantized_mean(deltas, weights, bits=16):
    config = make_train_config(bits=bits, kernel_ranges=KERNEL_RANGES)
    total = create_zero_update(deltas[0], bits)
    rng = np.random.default_rng(0)
    for delta, weight in zip(deltas, weights, strict=True):
        vector = encode_update(delta, weight, config, len(deltas), rng)
        add_serialized(total, serialize_vector(vector))
    return decode_mean_update(total, deltas[0], config, len(deltas))


@given(
    example_counts=st.lists(st.integers(10, 1000), min_size=1, max_size=12),
    bits=st.sampled_from([16, 32]),
    seed=st.integers(0, 99),
)
def test_result_is_the_weighted_mean_within_one_step(example_counts, bits, seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 5, rng.integers(1, 4))
    deltas = [
        {"w": rng.uniform(-1, 1, shape), "n.running_var": rng.uniform(0, 4000, 3)}
        for _ in example_counts
    ]
    weights = [compute_client_weight(count, 500) for count in example_counts]

    mean, total_weight = compute_quantized_mean(deltas, weights, bits)

    assert total_weight == pytest.approx(sum(weights), rel=1e-5)
    step = len(deltas) / compute_max_level(bits, len(deltas)) / sum(weights)
    for name in deltas[0]:
        expected = np.average([delta[name] for delta in deltas], axis=0, weights=weights)
        np.testing.assert_allclose(mean[name], expected, rtol=1e-5, atol=step)


@pytest.mark.parametrize("client_count", [1, 7, 1000])
@pytest.mark.parametrize("bits", [16, 32])
def test_large_deltas_are_clipped_and_do_not_overflow(client_count, bits):
    delta = {"w": np.array([1e30, -1e30]), "n.running_mean": np.array([1e30, -1e30])}
    mean, _ = compute_quantized_mean([delta] * client_count, [1.0] * client_count, bits)
    assert mean["w"].tolist() == [1, -1]
    assert mean["n.running_mean"].tolist() == [2**24, -(2**24)]


def test_rounding_is_unbiased_far_below_one_step():
    mean, _ = compute_quantized_mean([{"w": np.full(200_000, 1e-6)}], [1.0])
    assert mean["w"].mean() == pytest.approx(1e-6, rel=0.05)


def test_encoding_does_not_modify_the_delta():
    delta = {"w": np.full(2, 0.5, np.float32), "n.running_var": np.full(2, 3.0)}
    compute_quantized_mean([delta], [0.25])
    assert delta["w"].tolist() == [0.5, 0.5]
    assert delta["n.running_var"].tolist() == [3, 3]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_delta_is_rejected(value):
    with pytest.raises(RequestRejectedError) as caught:
        compute_quantized_mean([{"w": np.array([0, value])}], [1.0])
    assert caught.value.code is RejectionCode.UPDATE_NOT_FINITE


@pytest.mark.parametrize("weight", [0.0, 1.5])
def test_weight_sum_out_of_range_is_rejected(weight):
    with pytest.raises(RequestRejectedError) as caught:
        compute_quantized_mean([{"w": np.zeros(2)}], [weight])
    assert caught.value.code is RejectionCode.INVALID_WEIGHT_SUM


@pytest.mark.parametrize("client_count", [1, 10, 127])
@pytest.mark.parametrize("sign", [1, -1])
def test_8_bit_sum_clips_each_tensor_to_its_range_without_overflow(client_count, sign):
    delta = {name: np.full(shape, sign * 1e30) for name, shape in SHAPES.items()}
    mean, _ = compute_quantized_mean([delta] * client_count, [1.0] * client_count, bits=8)
    for name, expected in {"inner": 0.1, "pointwise": 0.3, "stem": 0.3, "head": 1}.items():
        np.testing.assert_allclose(mean[name], np.full(SHAPES[name], sign * expected), rtol=1e-6)


def test_8_bit_mean_is_unbiased_with_the_predicted_noise():
    rng = np.random.default_rng(1)
    deltas = [{"w": rng.uniform(-0.02, 0.08, (64, 64, 3, 3))} for _ in range(10)]
    mean, _ = compute_quantized_mean(deltas, [1.0] * 10, bits=8)
    error = mean["w"] - np.mean([delta["w"] for delta in deltas], axis=0)
    expected_std = KERNEL_RANGES.inner / 12 / np.sqrt(6 * 10)
    assert error.std() == pytest.approx(expected_std, rel=0.05)
    assert abs(error.mean()) < 0.02 * expected_std
