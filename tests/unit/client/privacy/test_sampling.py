import numpy as np
import pytest
from scipy.stats import kstest

from fedmask_client.privacy.sampling import sample_normal, sample_system_uniform


def test_noise_is_standard_normal():
    assert kstest(sample_normal(50_000), "norm").pvalue > 1e-6


@pytest.mark.parametrize("byte", [b"\x00", b"\xff"])
def test_extreme_random_bytes_give_finite_noise(monkeypatch, byte):
    monkeypatch.setattr("os.urandom", lambda count: byte * count)
    assert 0 < sample_system_uniform(1)[0] < 1
    assert np.isfinite(sample_normal(1))
