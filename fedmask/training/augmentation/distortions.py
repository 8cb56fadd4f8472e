"""The five augmentations of the RHF paper. This module imports torchvision, which is slow."""

from collections.abc import Callable

import numpy as np
from torch import Tensor
from torchvision.transforms.v2 import functional

Distortion = Callable[[Tensor, np.random.Generator], Tensor]
"""Maps one (3, h, w) 8-bit RGB image to a distorted copy."""

# These two values are the paper's. It gives no strengths for sharpness, blur or posterization.
_BLUR_KERNEL_SIZE = [3, 7]
_MAX_UNSOLARIZED_VALUE = 108


def _jitter_colors(rgb: Tensor, rng: np.random.Generator) -> Tensor:
    """Use the paper's ranges for brightness and hue, and that of brightness for the other two."""
    rgb = functional.adjust_brightness(rgb, rng.uniform(0.5, 1.5))
    rgb = functional.adjust_contrast(rgb, rng.uniform(0.5, 1.5))
    rgb = functional.adjust_saturation(rgb, rng.uniform(0.5, 1.5))
    jittered: Tensor = functional.adjust_hue(rgb, rng.uniform(-0.3, 0.3))
    return jittered


DISTORTIONS: dict[str, Distortion] = {
    "color_jitter": _jitter_colors,
    "blur": lambda rgb, rng: functional.gaussian_blur(
        rgb, _BLUR_KERNEL_SIZE, [rng.uniform(0.5, 2)]
    ),
    "sharpness": lambda rgb, rng: functional.adjust_sharpness(rgb, rng.uniform(0, 4)),
    "posterize": lambda rgb, rng: functional.posterize(rgb, int(rng.integers(2, 7))),
    "solarize": lambda rgb, _: functional.solarize(rgb, _MAX_UNSOLARIZED_VALUE + 1),
}


def distort_images(bgr: Tensor, probability: float, rng: np.random.Generator) -> None:
    """Apply one random distortion to each (n, 3, h, w) 8-bit image with `probability`, in place."""
    distortions = list(DISTORTIONS.values())
    for index in np.flatnonzero(rng.random(len(bgr)) < probability).tolist():
        distortion = distortions[rng.integers(len(distortions))]
        rgb = bgr[index].flip(0)
        bgr[index] = distortion(rgb, rng).flip(0)
