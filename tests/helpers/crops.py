"""Synthetic face crops that a tiny classifier can learn."""

import numpy as np

from fedmask import Label
from fedmask.data.face_crops import FaceCrops
from fedmask.vision.crops import STORED_CROP_SIZE


def make_colored_crops(count, seed=0):
    """Build noisy crops whose brightest channel is their label. Each group has two crops."""
    rng = np.random.default_rng(seed)
    indices = np.arange(count)
    labels = indices % len(Label)
    crops = rng.integers(0, 80, (count, STORED_CROP_SIZE, STORED_CROP_SIZE, 3), np.uint8)
    crops[indices, :, :, labels] += 150
    return FaceCrops(crops=crops, label=labels, group=indices // 2)
