from collections import Counter

import cv2
import numpy as np
import pytest
import torch

from fedmask.training.augmentation.degradations import (
    DEGRADATION_PROBABILITIES,
    apply_color_cast,
    apply_defocus,
    apply_infrared,
    apply_low_light,
    apply_motion_blur,
    degrade_crop,
    degrade_images,
    sample_degradations,
)
from tests.helpers.torch import DEVICES


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def image(rng):
    return rng.integers(256, size=(40, 56, 3), dtype=np.uint8)


def measure_point_spread(blur, rng):
    """Blur one bright pixel at (32, 32), and return the moments of the result."""
    point = np.zeros((65, 65, 3), np.uint8)
    point[32, 32] = 255
    return cv2.moments(blur(point, rng)[..., 0])


@pytest.mark.parametrize("degradation", DEGRADATION_PROBABILITIES)
def test_degradation_returns_a_changed_copy(degradation, image, rng):
    original = image.copy()
    degraded = degradation(image, rng)
    assert degraded.shape == image.shape
    assert degraded.dtype == np.uint8
    assert not np.array_equal(degraded, original)
    assert np.array_equal(image, original)


def test_infrared_is_monochrome(image, rng):
    assert not np.ptp(apply_infrared(image, rng), axis=2).any()


def test_color_casts_favor_every_channel(rng):
    gray = np.full((4, 4, 3), 128, np.uint8)
    assert {apply_color_cast(gray, rng)[0, 0].argmax() for _ in range(30)} == {0, 1, 2}


def test_low_light_is_darker_and_noisy(rng):
    gray = np.full((32, 32, 3), 128, np.uint8)
    for _ in range(20):
        degraded = apply_low_light(gray, rng)
        assert 5 < degraded.mean() < 128
        assert degraded.std() > 1


@pytest.mark.parametrize("blur", [apply_defocus, apply_motion_blur])
def test_blur_preserves_position_and_brightness(blur, rng):
    for _ in range(20):
        moments = measure_point_spread(blur, rng)
        assert moments["m00"] == pytest.approx(255, rel=0.1)
        assert moments["m10"] / moments["m00"] == pytest.approx(32, abs=0.05)
        assert moments["m01"] / moments["m00"] == pytest.approx(32, abs=0.05)


def test_motion_blur_has_every_angle(rng):
    spreads = [measure_point_spread(apply_motion_blur, rng) for _ in range(200)]
    angles = [np.arctan2(2 * m["mu11"], m["mu20"] - m["mu02"]) / 2 for m in spreads]
    counts, _ = np.histogram(angles, 6, (-np.pi / 2, np.pi / 2))
    assert counts.min() > 15


def test_one_or_more_degradations_are_sampled_in_order(rng):
    order = list(DEGRADATION_PROBABILITIES)
    samples = [sample_degradations(rng) for _ in range(300)]
    assert all(sample == sorted(sample, key=order.index) for sample in samples)
    assert set().union(*samples) == set(order)
    length_counts = Counter(map(len, samples))
    assert length_counts[1] > length_counts[2] > length_counts[0] == 0


@pytest.mark.parametrize("shape", [(1, 1, 3), (3, 7, 3), (64, 48, 3)])
def test_shape_is_preserved_at_any_scale(shape, rng):
    image = rng.integers(256, size=shape, dtype=np.uint8)
    for _ in range(40):
        assert degrade_crop(image, rng).shape == shape


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_batch_is_degraded_in_place_and_reproducibly(device, dtype, rng):
    images = torch.from_numpy(rng.integers(256, size=(100, 3, 16, 16))).to(device, dtype)
    first = images.clone()
    second = images.clone()
    degrade_images(first, 0.3, np.random.default_rng(1))
    degrade_images(second, 0.3, np.random.default_rng(1))
    assert torch.equal(first, second)
    assert 15 < (first != images).flatten(1).any(1).sum() < 45


def test_probability_0_changes_nothing(rng):
    images = torch.full((4, 3, 8, 8), 100.5)
    degrade_images(images, 0, rng)
    assert images.unique().tolist() == [100.5]
