import numpy as np
import pytest
import torch

from fedmask.training.augmentation.photometric import (
    apply_photometric_params,
    sample_noise,
    sample_photometric_params,
)


@pytest.mark.parametrize(("probability", "expected_count"), [(0, 0), (0.5, 100), (1, 200)])
def test_fraction_of_changed_images(probability, expected_count):
    rng = np.random.default_rng(0)
    bgr = torch.tensor(rng.integers(0, 256, (200, 3, 8, 8), np.uint8))
    params = torch.tensor(sample_photometric_params(200, probability, rng)).float()
    augmented = apply_photometric_params(bgr, params, sample_noise(8, torch.device("cpu"), rng))
    is_changed = (augmented - bgr).abs().flatten(1).amax(1) > 0.1
    assert is_changed.sum().item() == pytest.approx(expected_count, rel=0.2)
    assert 0 <= augmented.min() < augmented.max() <= 255
