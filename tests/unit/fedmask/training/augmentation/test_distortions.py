import numpy as np
import pytest
import torch

from fedmask.training.augmentation.distortions import DISTORTIONS, distort_images


@pytest.fixture
def images():
    return torch.tensor(np.random.default_rng(0).integers(0, 256, (40, 3, 16, 16), np.uint8))


@pytest.mark.parametrize("name", DISTORTIONS)
def test_distortion_changes_the_image(images, name):
    assert (DISTORTIONS[name](images[0], np.random.default_rng(0)) != images[0]).any()


def test_solarization_threshold():
    levels = torch.tensor([108, 109], dtype=torch.uint8).expand(3, 1, 2)
    assert DISTORTIONS["solarize"](levels, np.random.default_rng(0))[0, 0].tolist() == [108, 146]


def test_fraction_of_distorted_images(images):
    distorted = images.clone()
    distort_images(distorted, 0.5, np.random.default_rng(0))
    assert 10 < (distorted != images).flatten(1).any(1).sum() < 30
