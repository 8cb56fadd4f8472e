"""Imitations of difficult cameras, for whole images.

They are for measurement only. Training must not use them or their constants.
"""

from collections.abc import Callable

import cv2
import numpy as np

from fedmask.common.arrays import ImageArray

type Condition = Callable[[ImageArray, np.random.Generator], ImageArray]
"""Returns a BGR image as a camera would record it."""

_JPEG_QUALITY = 60
_LOW_JPEG_QUALITY = 10
_INFRARED_BGR_WEIGHTS = np.array([[0.05, 0.2, 0.75]], np.float32)
_LOW_LIGHT_LEVELS = (70 * np.linspace(0, 1, 256) ** 1.4).astype(np.float32)
_BLUR_LENGTH_RANGE = (7, 13)
# It keeps 40% of the saturation, and then applies a gain to each channel.
_COLOR_CAST_MATRIX = (np.diag([1.0, 0.62, 1.15]) @ (0.4 * np.eye(3) + 0.2)).astype(np.float32)


def keep_image(bgr: ImageArray, _: np.random.Generator) -> ImageArray:
    """Return `bgr` unchanged. It is the condition of a camera in daylight."""
    return bgr


def apply_infrared(bgr: ImageArray, rng: np.random.Generator) -> ImageArray:
    """Make the image gray, mostly from its red channel, and flat, soft and noisy."""
    gray = cv2.transform(bgr.astype(np.float32), _INFRARED_BGR_WEIGHTS)
    brightness = cv2.GaussianBlur(gray, (0, 0), sigmaX=1) / 255
    noisy = _add_sensor_noise(20 + 170 * brightness**0.6, rng, std=7)
    return _reencode_jpeg(noisy, _JPEG_QUALITY)


def apply_low_light(bgr: ImageArray, rng: np.random.Generator) -> ImageArray:
    """Make the image dark and noisy."""
    noisy = _add_sensor_noise(cv2.LUT(bgr, _LOW_LIGHT_LEVELS), rng, std=6)
    return _reencode_jpeg(noisy, _JPEG_QUALITY)


def apply_compression(bgr: ImageArray, _: np.random.Generator) -> ImageArray:
    """Compress the image at a very low JPEG quality."""
    return _reencode_jpeg(bgr, _LOW_JPEG_QUALITY)


def apply_motion_blur(bgr: ImageArray, rng: np.random.Generator) -> ImageArray:
    """Blur the image horizontally, by a random length."""
    length = int(rng.integers(*_BLUR_LENGTH_RANGE, endpoint=True))
    return np.asarray(cv2.blur(bgr, (length, 1)), np.uint8)


def apply_color_cast(bgr: ImageArray, rng: np.random.Generator) -> ImageArray:
    """Desaturate the image, tint it magenta, and add noise."""
    tinted = cv2.transform(bgr.astype(np.float32), _COLOR_CAST_MATRIX) + 15
    return _add_sensor_noise(tinted, rng, std=4)


def _add_sensor_noise(
    levels: cv2.typing.MatLike, rng: np.random.Generator, *, std: float
) -> ImageArray:
    noisy = levels + std * rng.standard_normal(levels.shape, np.float32)
    return np.asarray(noisy.clip(0, 255), np.uint8)


def _reencode_jpeg(image: ImageArray, quality: int) -> ImageArray:
    """Compress a gray or BGR image, and decode it as BGR."""
    _, jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR), np.uint8)


CONDITIONS: dict[str, Condition] = {
    "infrared": apply_infrared,
    "low_light": apply_low_light,
    "compression": apply_compression,
    "motion_blur": apply_motion_blur,
    "color_cast": apply_color_cast,
}
