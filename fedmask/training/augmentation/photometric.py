"""Photometric augmentation that imitates cameras: color casts, darkness, blur and noise."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from fedmask.common.arrays import FloatArray

_LUMA_WEIGHTS_BGR = np.array([0.114, 0.587, 0.299])
_CONTRAST_PIVOT = 110  # the gray level that a change of contrast preserves
_GRAYSCALE_PROBABILITY = 0.08

# A row of parameters holds a color matrix, a color offset, gamma, blur and the noise's deviation.
_PARAM_WIDTHS = [9, 3, 1, 1, 1]
_IDENTITY_PARAMS = np.concatenate([np.eye(3).ravel(), np.zeros(3), [1], [0], [0]])


def sample_photometric_params(
    count: int, probability: float, rng: np.random.Generator
) -> FloatArray:
    """Sample (count, 15) rows for `apply_photometric_params`.

    Each row has an effect with `probability`, and is the identity otherwise.
    """
    color_matrix, color_offset = _sample_color_transforms(count, rng)
    gamma = np.exp(rng.normal(0, 0.15, (count, 1)))
    blur = _sample_sparse_uniform(count, (-0.7, 1), rng, probability=0.3)  # Below 0 it sharpens.
    noise_std = _sample_sparse_uniform(count, (0, 9), rng, probability=0.3)
    params = np.hstack([color_matrix.reshape(count, 9), color_offset, gamma, blur, noise_std])
    params[rng.random(count) >= probability] = _IDENTITY_PARAMS
    return params


def sample_noise(size: int, device: torch.device, rng: np.random.Generator) -> Tensor:
    """Sample (size, size) standard normal values on `device`, seeded from `rng`."""
    generator = torch.Generator(device).manual_seed(int(rng.integers(2**62)))
    return torch.randn(size, size, generator=generator, device=device)


def apply_photometric_params(bgr: Tensor, params: Tensor, noise: Tensor) -> Tensor:
    """Apply (n, 15) `params` and (h, w) `noise` to (n, 3, h, w) images from 0 to 255."""
    planes = bgr.to(torch.float32, memory_format=torch.contiguous_format)
    color_matrix, color_offset, gamma, blur, noise_std = torch.split(
        params[..., None], _PARAM_WIDTHS, 1
    )
    pixels = _apply_box_blur(planes).flatten(2).lerp_(planes.flatten(2), 1 - blur)
    recolored = torch.baddbmm(color_offset / 255, color_matrix.view(-1, 3, 3) / 255, pixels)
    gamma_corrected = recolored.clamp_(1e-4, 1).log2_().mul_(gamma).exp2_().mul_(255)
    return gamma_corrected.addcmul_(noise_std, noise.flatten()).clamp_(0, 255).view_as(planes)


def _sample_color_transforms(count: int, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
    """Sample (count, 3, 3) matrices and (count, 3) offsets: saturation, tint, gain and contrast."""
    saturation = rng.uniform(0.5, 1.5, (count, 1, 1))
    saturation[rng.random((count, 1, 1)) <= _GRAYSCALE_PROBABILITY] = 0
    matrix = saturation * np.eye(3) + (1 - saturation) * _LUMA_WEIGHTS_BGR
    tint = rng.normal(0, 0.12, (count, 3, 3))
    matrix += saturation * (tint - tint.mean(2, keepdims=True))

    log_exposure = rng.normal(0, 0.2, (count, 1))
    log_darkening = _sample_sparse_uniform(count, (0.3, 1), rng, probability=0.1)
    white_balance = np.exp(rng.normal(0, 0.06, (count, 3)))
    gain = np.exp(log_exposure - log_darkening) * white_balance
    contrast = rng.uniform(0.65, 1.25, (count, 1))
    return matrix * (gain * contrast)[..., None], (1 - contrast) * _CONTRAST_PIVOT * gain


def _sample_sparse_uniform(
    count: int, bounds: tuple[float, float], rng: np.random.Generator, *, probability: float
) -> FloatArray:
    """Sample (count, 1) values that are uniform in `bounds` with `probability`, and otherwise 0."""
    low, high = bounds
    values = rng.uniform(low, high, (count, 1))
    return np.where(rng.random((count, 1)) < probability, values, 0)


def _apply_box_blur(planes: Tensor) -> Tensor:
    """Average 3x3 neighborhoods, as in-place sums of shifted planes: `avg_pool2d` is far slower."""
    padded = pad(planes, (1, 1, 1, 1), "replicate")
    vertical_sums = (padded[:, :, :-2] + padded[:, :, 1:-1]).add_(padded[:, :, 2:])
    sums = (vertical_sums[..., :-2] + vertical_sums[..., 1:-1]).add_(vertical_sums[..., 2:])
    return sums.mul_(1 / 9)
