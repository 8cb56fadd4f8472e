import numpy as np
import pytest
import torch

from fedmask.training.augmentation.crops import CropAugmenter
from fedmask.training.augmentation.parameters import CropAugmentation


def generate_dot_positions(max_translation):
    """Augment a 32 px crop with one bright dot, and return the dot's row and column in each."""
    crops = np.zeros((2, 32, 32, 3), np.uint8)
    crops[1, 16, 10] = 255
    augmentation = CropAugmentation(
        zoom_range=(1, 1),
        max_translation=max_translation,
        max_rotation_degrees=0,
        photometric_probability=0,
    )
    augmenter = CropAugmenter(crops, 32, augmentation, torch.device("cpu"))
    batch = augmenter.generate_batch(torch.ones(200, dtype=torch.long), np.random.default_rng(0))
    return torch.unravel_index(batch[:, 0].flatten(1).argmax(1), (32, 32))


def test_crops_are_always_flipped_at_random():
    rows, columns = generate_dot_positions(max_translation=0)
    assert rows.unique().tolist() == [16]
    assert columns.unique().tolist() == [10, 21]


def test_max_translation_is_a_fraction_of_the_side():
    rows, _ = generate_dot_positions(max_translation=0.25)
    assert 6 <= (rows - 16).abs().max() <= 8


@pytest.mark.parametrize("probability", [0, 1])
def test_degradation_makes_some_crops_monochrome(probability):
    crops = np.full((1, 32, 32, 3), (40, 120, 200), np.uint8)
    augmentation = CropAugmentation(
        zoom_range=(1, 1),
        max_translation=0,
        max_rotation_degrees=0,
        photometric_probability=0,
        degradation_probability=probability,
    )
    augmenter = CropAugmenter(crops, 32, augmentation, torch.device("cpu"))
    batch = augmenter.generate_batch(torch.zeros(30, dtype=torch.long), np.random.default_rng(0))
    is_monochrome = (batch[:, 0] == batch[:, 2]).flatten(1).all(1)
    assert is_monochrome.any() == bool(probability)
