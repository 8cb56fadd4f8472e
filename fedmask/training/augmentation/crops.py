"""Augmented batches of face crops."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, interpolate

from fedmask.common.arrays import FloatArray, ImageArray
from fedmask.training.acceleration import copy_to_device
from fedmask.training.augmentation.degradations import degrade_crop, degrade_images
from fedmask.training.augmentation.parameters import CropAugmentation, sample_zooms
from fedmask.training.augmentation.photometric import (
    apply_photometric_params,
    sample_noise,
    sample_photometric_params,
)

# Distant faces are simulated by downscaling to a side in this range, and scaling back.
_LOW_RESOLUTION_SIDES = (16, 36)
_PHOTOMETRIC_CROPS_PER_LOW_RESOLUTION_CROP = 5


class CropAugmenter:
    """Holds (n, h, w, 3) crops on a device, and generates augmented batches of `output_size`."""

    def __init__(
        self,
        crops: ImageArray,
        output_size: int,
        augmentation: CropAugmentation,
        device: torch.device,
    ) -> None:
        self._crops = torch.from_numpy(crops).to(device)
        self._output_size = output_size
        self._augmentation = augmentation
        self._device = device

    def generate_batch(self, indices: Tensor, rng: np.random.Generator) -> Tensor:
        """Return the crops at `indices`, augmented, as (count, 3, size, size) from 0 to 255.

        The geometric jitter imitates the error of the locator's boxes.
        """
        count = len(indices)
        transforms = copy_to_device(self._sample_transforms(count, rng), self._device)
        output_shape = [count, 3, self._output_size, self._output_size]
        grid = affine_grid(transforms, output_shape, align_corners=False)
        crops = self._crops.index_select(0, indices).float().permute(0, 3, 1, 2)
        bgr = grid_sample(crops, grid, padding_mode="border", align_corners=False)
        if self._augmentation.photometric_probability:
            bgr = self._apply_photometric_augmentation(bgr, rng)
        if probability := self._augmentation.degradation_probability:
            degrade_images(bgr, probability, rng, degrade=degrade_crop)
        return bgr

    def _sample_transforms(self, count: int, rng: np.random.Generator) -> FloatArray:
        """Sample (count, 2, 3) affine maps from output to crop coordinates, both from -1 to 1."""
        augmentation = self._augmentation
        scale = 1 / sample_zooms(augmentation.zoom_range, count, rng)
        angle = np.radians(augmentation.max_rotation_degrees) * rng.triangular(-1, 0, 1, count)
        flip_sign = rng.choice([-1, 1], count)
        offset_x, offset_y = 2 * augmentation.max_translation * rng.triangular(-1, 0, 1, (2, count))
        cos = scale * np.cos(angle)
        sin = scale * np.sin(angle)
        entries = [cos * flip_sign, -sin, offset_x, sin * flip_sign, cos, offset_y]
        return np.stack(entries, 1).reshape(-1, 2, 3)

    def _apply_photometric_augmentation(self, bgr: Tensor, rng: np.random.Generator) -> Tensor:
        """Lower the resolution of the first crops, and apply photometric augmentation to all."""
        probability = self._augmentation.photometric_probability
        distant_count = int(len(bgr) * probability / _PHOTOMETRIC_CROPS_PER_LOW_RESOLUTION_CROP)
        if distant_count:
            side = int(rng.integers(*_LOW_RESOLUTION_SIDES))
            downscaled = resize_batch(bgr[:distant_count], side)
            bgr[:distant_count] = interpolate(downscaled, self._output_size, mode="bilinear")
        params = copy_to_device(sample_photometric_params(len(bgr), probability, rng), self._device)
        noise = sample_noise(self._output_size, self._device, rng)
        return apply_photometric_params(bgr, params, noise)


def resize_batch(bgr: Tensor, size: int) -> Tensor:
    """Resize (n, 3, side, side) images to `size`, with antialiasing below half their side."""
    side = bgr.shape[-1]
    if side == size:
        return bgr
    return interpolate(bgr, size, mode="bilinear", antialias=side > 2 * size)
