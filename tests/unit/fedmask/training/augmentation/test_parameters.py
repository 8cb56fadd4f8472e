import numpy as np
import pytest

from fedmask.training.augmentation.parameters import (
    CropAugmentation,
    MosaicAugmentation,
    sample_zooms,
)
from fedmask.training.config import AugmentationConfig


def test_settings_are_interpreted_for_each_family():
    config = AugmentationConfig(
        zoom=(1, 2),
        shift=0.1,
        rotation=20,
        mosaic=0.3,
        camera=0.4,
        mixup=0.5,
        distort=0.6,
        degrade=0.7,
    )
    assert CropAugmentation.from_config(config) == CropAugmentation(
        zoom_range=(1, 2),
        max_translation=0.1,
        max_rotation_degrees=20,
        photometric_probability=0.4,
        degradation_probability=0.7,
    )
    assert MosaicAugmentation.from_config(config) == MosaicAugmentation(
        zoom_range=(1, 2),
        face_focus_probability=0.1,
        rotation_degrees=20,
        mosaic_probability=0.3,
        photometric_probability=0.4,
        mixup_probability=0.5,
        distortion_probability=0.6,
        degradation_probability=0.7,
    )


def test_zooms_are_log_uniform():
    zooms = sample_zooms((1, 16), 10_000, np.random.default_rng(0))
    assert np.quantile(zooms, [0, 0.25, 0.5, 1]) == pytest.approx([1, 2, 4, 16], rel=0.05)
