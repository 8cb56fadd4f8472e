"""Degradations that imitate difficult cameras: infrared, low light, blur and compression.

They are stronger than `photometric`, and run on the CPU with OpenCV, one image at a time. No
random value is shared between images. The sampling ranges are heuristic.
"""

import math
from collections.abc import Callable
from typing import cast

import cv2
import numpy as np
import torch
from torch import Tensor

from fedmask.common.arrays import FloatArray, ImageArray
from fedmask.vision.images import resize_image

Degradation = Callable[[ImageArray, np.random.Generator], ImageArray]
"""Maps one (h, w, 3) 8-bit BGR image to a degraded copy."""

_ADDITIONAL_DEGRADATION_PROBABILITY = 0.08
_LEVELS = np.linspace(0, 1, 256)

# Dirichlet concentrations of the channel weights. Red is the closest to near-infrared.
_INFRARED_CONCENTRATIONS_BGR = (0.6, 0.9, 2.2)
_DYE_FADING_PROBABILITY = 0.4
_ILLUMINATOR_PROBABILITY = 0.5
_ILLUMINATOR_GRID_SIDE = 12

_MOTION_LENGTH_RANGE = (2.5, 16.0)  # pixels
_DEFOCUS_DIAMETER_RANGE = (2.0, 8.0)  # pixels
_MAX_MOTION_FRACTION = 0.22  # of the image's shorter side
_MAX_DEFOCUS_FRACTION = 0.11

_AUTO_GAIN_PROBABILITY = 0.4
_JPEG_QUALITY_RANGE = (6.0, 55.0)
_VIDEO_CODEC_PROBABILITY = 0.4
_JPEG_MACROBLOCK_SIDE = 16

_MIN_CROP_SCALE = 0.55


def apply_color_cast(bgr: ImageArray, rng: np.random.Generator) -> ImageArray:
    """Apply a wrong white balance of any hue, with a gamma per channel and veiling glare."""
    hue = rng.uniform(0, math.tau)
    log_gains = rng.uniform(0.1, 0.45) * np.cos(hue + np.arange(3) * math.tau / 3)
    gains = np.exp(log_gains + rng.uniform(-0.25, 0.15))
    gammas = np.exp(rng.normal(0, 0.12, 3))
    glare = rng.triangular(0, 0, 0.25)
    curves = gains * (glare + (1 - glare) * _LEVELS[:, None] ** gammas)
    return cast("ImageArray", cv2.LUT(bgr, _quantize(255 * curves)[None]))


def apply_infrared(bgr: ImageArray, rng: np.random.Generator) -> ImageArray:
    """Convert to monochrome with a random spectral response, tone curve, illuminator and noise."""
    pixels = bgr.astype(np.float32)
    gray: FloatArray = pixels @ rng.dirichlet(_INFRARED_CONCENTRATIONS_BGR).astype(np.float32)
    if rng.random() < _DYE_FADING_PROBABILITY:
        # Most dyes reflect near-infrared, so saturated colors appear bright.
        blue, green, red = pixels.transpose(2, 0, 1)
        gray += rng.random() * (np.maximum(np.maximum(blue, green), red) - gray)
    black_level = rng.triangular(0, 0, 50)
    gamma = _sample_log_uniform((0.55, 1.4), rng)
    gray = black_level + (rng.uniform(190, 300) - black_level) * (gray / 255) ** gamma
    if rng.random() < _ILLUMINATOR_PROBABILITY:
        gray *= _sample_illumination(gray.shape, rng)
    gray = cast("FloatArray", cv2.GaussianBlur(gray, (0, 0), rng.triangular(0.2, 0.2, 1.1)))
    gray += rng.uniform(0, 9) * rng.standard_normal(gray.shape, np.float32)
    return cast("ImageArray", cv2.cvtColor(_quantize(gray), cv2.COLOR_GRAY2BGR))


def apply_defocus(bgr: ImageArray, rng: np.random.Generator) -> ImageArray:
    """Convolve with a disk, the point spread function of a lens that is out of focus."""
    diameter = _sample_log_uniform(_DEFOCUS_DIAMETER_RANGE, rng)
    radius = min(diameter, _MAX_DEFOCUS_FRACTION * min(bgr.shape[:2])) / 2
    x, y = _create_kernel_grid(radius)
    return _convolve(bgr, (radius + 0.5 - np.hypot(x, y)).clip(0, 1))


def apply_motion_blur(bgr: ImageArray, rng: np.random.Generator) -> ImageArray:
    """Convolve with a centered line at any angle, so that boxes and landmarks stay valid."""
    length = _sample_log_uniform(_MOTION_LENGTH_RANGE, rng)
    radius = min(length, _MAX_MOTION_FRACTION * min(bgr.shape[:2])) / 2
    angle = rng.uniform(0, math.pi)
    x, y = _create_kernel_grid(radius)
    along = np.abs(x * math.cos(angle) + y * math.sin(angle))
    across = np.abs(y * math.cos(angle) - x * math.sin(angle))
    return _convolve(bgr, (radius + 0.5 - along).clip(0, 1) * (1 - across).clip(0, 1))


def apply_low_light(bgr: ImageArray, rng: np.random.Generator) -> ImageArray:
    """Underexpose, add shot and read noise, and sometimes amplify as automatic gain would."""
    exposure = _sample_log_uniform((0.14, 0.7), rng)
    signal_by_level = 255 * exposure * _LEVELS ** rng.uniform(0.9, 1.5)
    variance_by_level = rng.uniform(0, 1) * signal_by_level + rng.uniform(1, 6) ** 2
    signal = cv2.LUT(bgr, signal_by_level.astype(np.float32))
    noise_std = cv2.LUT(bgr, np.sqrt(variance_by_level).astype(np.float32))

    # Demosaicing correlates the channels' noise, by an amount that depends on the camera.
    correlation = rng.uniform(0, 0.8)
    mixing = np.linalg.cholesky(correlation + (1 - correlation) * np.eye(3))
    noise = cv2.transform(rng.standard_normal(bgr.shape, np.float32), mixing)
    gain = exposure ** -rng.uniform(0.3, 0.9) if rng.random() < _AUTO_GAIN_PROBABILITY else 1.0
    return _quantize(cast("FloatArray", gain * (signal + noise_std * noise)))


def apply_compression(bgr: ImageArray, rng: np.random.Generator) -> ImageArray:
    """Compress as a low-quality JPEG, and sometimes smooth the blocks as a video codec does."""
    decoded = _compress_jpeg(bgr, _JPEG_QUALITY_RANGE, rng)
    if rng.random() < _VIDEO_CODEC_PROBABILITY:
        return cast("ImageArray", cv2.GaussianBlur(decoded, (0, 0), rng.uniform(0.4, 1)))
    return decoded


DEGRADATION_PROBABILITIES: dict[Degradation, float] = {
    apply_color_cast: 0.13,
    apply_infrared: 0.3,
    apply_defocus: 0.08,
    apply_motion_blur: 0.18,
    apply_low_light: 0.16,
    apply_compression: 0.15,
}
"""The degradations in the order of application, each with its probability of being the main one."""


def sample_degradations(rng: np.random.Generator) -> list[Degradation]:
    """Sample one main degradation and any number of additional ones, in order of application."""
    probabilities = list(DEGRADATION_PROBABILITIES.values())
    is_selected = rng.random(len(probabilities)) < _ADDITIONAL_DEGRADATION_PROBABILITY
    is_selected[rng.choice(len(probabilities), p=probabilities)] = True
    degradations = list(DEGRADATION_PROBABILITIES)
    return [degradations[index] for index in np.flatnonzero(is_selected)]


def degrade_image(bgr: ImageArray, rng: np.random.Generator) -> ImageArray:
    """Return a copy of the (h, w, 3) image `bgr` with random degradations."""
    for degradation in sample_degradations(rng):
        bgr = degradation(bgr, rng)
    return bgr


def degrade_crop(bgr: ImageArray, rng: np.random.Generator) -> ImageArray:
    """Return a copy of the (h, w, 3) crop `bgr` with random degradations.

    They apply at a random lower resolution. A crop is often enlarged from a small
    face, which also enlarges the camera's noise, blur and blocks.
    """
    height, width = bgr.shape[:2]
    scale = rng.uniform(_MIN_CROP_SCALE, 1)
    crop = resize_image(bgr, (math.ceil(scale * width), math.ceil(scale * height)))
    return resize_image(degrade_image(crop, rng), (width, height))


def degrade_images(
    bgr: Tensor,
    probability: float,
    rng: np.random.Generator,
    *,
    degrade: Degradation = degrade_image,
) -> None:
    """Apply `degrade` to each (n, 3, h, w) image from 0 to 255 with `probability`, in place.

    The selected images of a batch on a GPU are copied to the host and back.
    """
    indices = np.flatnonzero(rng.random(len(bgr)) < probability).tolist()
    if not indices:
        return
    selected = bgr[indices].round().to(torch.uint8)
    images = selected.permute(0, 2, 3, 1).contiguous().cpu().numpy()
    degraded = np.stack([degrade(image, rng) for image in images])
    bgr[indices] = torch.from_numpy(degraded).to(bgr.device).permute(0, 3, 1, 2).to(bgr.dtype)


def _compress_jpeg(
    bgr: ImageArray, quality_range: tuple[float, float], rng: np.random.Generator
) -> ImageArray:
    # The padding moves the block grid relative to the image.
    top, left = rng.integers(_JPEG_MACROBLOCK_SIDE, size=2).tolist()
    padded = cv2.copyMakeBorder(bgr, top, 0, left, 0, cv2.BORDER_REPLICATE)
    quality = round(_sample_log_uniform(quality_range, rng))
    _, encoded = cv2.imencode(".jpg", padded, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return cast("ImageArray", cv2.imdecode(encoded, cv2.IMREAD_COLOR))[top:, left:]


def _sample_log_uniform(bounds: tuple[float, float], rng: np.random.Generator) -> float:
    low, high = bounds
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _sample_illumination(shape: tuple[int, ...], rng: np.random.Generator) -> FloatArray:
    """Sample (h, w) gains that fall with the distance from the axis of an illuminator."""
    height, width = shape
    center_x, center_y = rng.uniform(-0.6, 0.6, 2)
    positions = np.linspace(-1, 1, _ILLUMINATOR_GRID_SIDE)
    squared_distance = (positions - center_x) ** 2 + (positions[:, None] - center_y) ** 2
    gains = rng.uniform(1, 1.3) / (1 + rng.uniform(0.1, 0.8) * squared_distance)
    return cast("FloatArray", cv2.resize(gains.astype(np.float32), (width, height)))


def _create_kernel_grid(radius: float) -> tuple[FloatArray, FloatArray]:
    """Return the (1, k) x and (k, 1) y offsets of a kernel that covers `radius` pixels."""
    extent = math.ceil(radius)
    offsets = np.arange(-extent, extent + 1, dtype=np.float32)
    return offsets[None], offsets[:, None]


def _convolve(bgr: ImageArray, kernel: FloatArray) -> ImageArray:
    return cast("ImageArray", cv2.filter2D(bgr, -1, kernel / kernel.sum()))


def _quantize(values: FloatArray) -> ImageArray:
    return cast("ImageArray", values.round().clip(0, 255).astype(np.uint8))
