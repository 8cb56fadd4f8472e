"""What the `augment.*` settings mean for face crops, and what they mean for whole images."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedmask.common.arrays import FloatArray
from fedmask.training.config import AugmentationConfig


@dataclass(frozen=True, kw_only=True)
class CropAugmentation:
    """The augmentation of a classifier's crops.

    Attributes:
        zoom_range: The minimum and maximum magnification.
        max_translation: The largest offset along each axis, as a fraction of the crop's side.
        max_rotation_degrees: The largest rotation in either direction.
        photometric_probability: The probability of color casts, darkness, blur and noise.
        degradation_probability: The probability of infrared, low light, blur or compression.
    """

    zoom_range: tuple[float, float]
    max_translation: float
    max_rotation_degrees: float
    photometric_probability: float
    degradation_probability: float = 0

    @classmethod
    def from_config(cls, config: AugmentationConfig) -> Self:
        """Interpret `config` for crops, to which `mosaic`, `mixup` and `distort` do not apply."""
        return cls(
            zoom_range=config.zoom,
            max_translation=config.shift,
            max_rotation_degrees=config.rotation,
            photometric_probability=config.camera,
            degradation_probability=config.degrade,
        )


@dataclass(frozen=True, kw_only=True)
class MosaicAugmentation:
    """The augmentation of a detection model's training samples.

    Attributes:
        zoom_range: The minimum and maximum of an image's long side, in multiples of the input size.
        face_focus_probability: The probability that a tile is positioned to show a face.
        rotation_degrees: The usual rotation limit. One tile in twenty has four times this limit.
        mosaic_probability: The probability that a sample has four tiles instead of one.
        photometric_probability: The probability of color casts, darkness, blur and noise.
        mixup_probability: The probability that a sample is blended with another.
        distortion_probability: The probability of one of the RHF paper's distortions.
        degradation_probability: The probability of infrared, low light, blur or compression.
    """

    zoom_range: tuple[float, float]
    face_focus_probability: float
    rotation_degrees: float
    mosaic_probability: float
    photometric_probability: float
    mixup_probability: float
    distortion_probability: float
    degradation_probability: float = 0

    @classmethod
    def from_config(cls, config: AugmentationConfig) -> Self:
        """Interpret `config` for whole images."""
        return cls(
            zoom_range=config.zoom,
            face_focus_probability=config.shift,
            rotation_degrees=config.rotation,
            mosaic_probability=config.mosaic,
            photometric_probability=config.camera,
            mixup_probability=config.mixup,
            distortion_probability=config.distort,
            degradation_probability=config.degrade,
        )


def sample_zooms(
    zoom_range: tuple[float, float], count: int, rng: np.random.Generator
) -> FloatArray:
    """Sample (count,) zoom factors log-uniformly from `zoom_range`."""
    log_min, log_max = np.log(zoom_range)
    return np.exp(rng.uniform(log_min, log_max, count))
