import math

import pytest

from fedmask_client.privacy.accountant import calibrate_noise_multiplier, compute_epsilon
from fedmask_client.storage.ledger_file import PrivacyCharge

DELTA = 1e-5


def test_gaussian_epsilon_matches_integrated_hockey_stick_divergence():
    epsilon = compute_epsilon([PrivacyCharge(2, 1, 3), PrivacyCharge(1, 1, 1)], delta=DELTA)
    mu = math.sqrt(3 / 2**2 + 1)
    step = 1e-3
    excess = (
        math.exp(-((index * step - mu) ** 2) / 2) - math.exp(epsilon - (index * step) ** 2 / 2)
        for index in range(15_000)
    )
    delta = sum(max(value, 0) for value in excess) * step / math.sqrt(2 * math.pi)
    assert delta == pytest.approx(DELTA, rel=1e-4)


@pytest.mark.parametrize("epsilon", [1e-3, 1, 8, 1e4])
@pytest.mark.parametrize("steps", [1, 10, 1000])
def test_calibrated_noise_affords_exactly_the_steps(epsilon, steps):
    noise = calibrate_noise_multiplier(epsilon=epsilon, delta=DELTA, sample_rate=1, steps=steps)
    single_step = PrivacyCharge(noise, 1, 1)
    assert 0.999 * epsilon < compute_epsilon([single_step] * steps, delta=DELTA) <= epsilon
    assert compute_epsilon([single_step] * (steps + 1), delta=DELTA) > epsilon


@pytest.mark.parametrize(
    ("charges", "expected"),
    [
        ([], 0),
        ([PrivacyCharge(1, 0.5, 0)], 0),
        ([PrivacyCharge(1e9, 1, 1)], 0),
        ([PrivacyCharge(5, 1, 1), PrivacyCharge(0, 1, 1)], math.inf),
    ],
)
def test_limiting_cases(charges, expected):
    assert compute_epsilon(charges, delta=DELTA) == expected
