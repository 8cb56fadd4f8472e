import numpy as np
import pytest

from fedmask_simulation.experiments.conditions import CONDITIONS

ORANGE_BGR = (40, 120, 220)


@pytest.mark.parametrize(
    ("name", "expected_bgr"),
    [
        ("infrared", (163, 163, 163)),
        ("low_light", (5, 24, 57)),
        ("color_cast", (107, 92, 203)),
        ("motion_blur", ORANGE_BGR),
    ],
)
def test_mean_color(name, expected_bgr):
    image = np.full((64, 48, 3), ORANGE_BGR, np.uint8)
    degraded = CONDITIONS[name](image, np.random.default_rng(0))
    assert (degraded.shape, degraded.dtype) == (image.shape, np.uint8)
    assert degraded.mean((0, 1)) == pytest.approx(expected_bgr, abs=2)


@pytest.mark.parametrize("name", ["compression", "motion_blur"])
def test_fine_detail_is_lost(name):
    image = np.full((32, 32, 3), 120, np.uint8)
    image[:, ::2] += 10
    assert CONDITIONS[name](image, np.random.default_rng(0)).std() < image.std() / 3
