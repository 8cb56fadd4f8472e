from types import SimpleNamespace

import numpy as np
import pytest
import torch

from fedmask.common.issues import IssueCollector
from fedmask.training.augmentation.mosaic import MosaicSampler
from fedmask.training.augmentation.renderers import DeviceRenderer, OpenCvRenderer
from tests.helpers.torch import DEVICES

SIZE = 96


@pytest.fixture
def layout(wider_image, mosaic_augmentation):
    sampler = MosaicSampler([wider_image], SIZE, mosaic_augmentation)
    return sampler.sample_layout(30, np.random.default_rng(0))


@pytest.mark.parametrize("device", DEVICES)
def test_renderers_agree(wider_image, layout, device):
    assert (layout.split_xy < SIZE).any()
    renderer = DeviceRenderer([wider_image], SIZE, torch.device(device), IssueCollector())
    expected = OpenCvRenderer([wider_image], SIZE, IssueCollector()).render_layout(layout)
    np.testing.assert_allclose(renderer.render_layout(layout).cpu().int(), expected.int(), atol=8)


def test_uncached_images_render_identically(wider_image, layout, monkeypatch):
    expected = OpenCvRenderer([wider_image], SIZE, IssueCollector()).render_layout(layout)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=0))
    actual = OpenCvRenderer([wider_image], SIZE, IssueCollector()).render_layout(layout)
    assert torch.equal(actual, expected)
