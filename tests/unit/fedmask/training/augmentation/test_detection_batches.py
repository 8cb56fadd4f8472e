from dataclasses import replace

import numpy as np
import pytest
import torch

from fedmask.common.errors import DataError
from fedmask.common.issues import IssueCollector
from fedmask.training.augmentation.detection_batches import DetectionBatchGenerator, apply_mixup
from tests.helpers.torch import make_targets

CPU = torch.device("cpu")


def test_unreadable_images_are_reported_and_skipped(voc_image, mosaic_augmentation, tmp_path):
    missing_image = replace(voc_image, path=tmp_path / "missing.png")
    issues = IssueCollector()
    batches = DetectionBatchGenerator(
        [missing_image, voc_image], 64, mosaic_augmentation, CPU, issues
    )
    assert issues.has_errors
    assert batches.image_count == 1
    bgr, targets = batches.generate_batch(8, np.random.default_rng(0))
    assert bgr.shape == (8, 3, 64, 64)
    assert bgr.dtype == torch.float32
    assert targets.mixup_weight.unique().tolist() == [1]
    with pytest.raises(DataError):
        DetectionBatchGenerator([missing_image], 64, mosaic_augmentation, CPU, issues)


def test_degradation_changes_pixels_but_not_boxes(voc_image, mosaic_augmentation):
    def generate_batch(probability):
        augmentation = replace(mosaic_augmentation, degradation_probability=probability)
        batches = DetectionBatchGenerator([voc_image], 64, augmentation, CPU, IssueCollector())
        return batches.generate_batch(8, np.random.default_rng(0))

    clean_bgr, clean_targets = generate_batch(0)
    degraded_bgr, degraded_targets = generate_batch(1)
    assert not torch.equal(degraded_bgr, clean_bgr)
    assert torch.equal(degraded_targets.xyxy, clean_targets.xyxy)


def test_mixup_blends_pixels_and_targets():
    targets = make_targets([[1, 1, 5, 5], [2, 2, 9, 9]])._replace(
        sample_index=torch.tensor([0, 1]), is_fully_labeled=torch.tensor([True, False])
    )
    bgr = torch.tensor([100.0, 200]).view(2, 1, 1, 1)
    mixed_bgr, mixed_targets = apply_mixup(bgr, targets, torch.tensor([0.25, 0]))
    assert mixed_bgr.flatten().tolist() == [125, 200]
    assert mixed_targets.sample_index.tolist() == [0, 1, 0]
    assert mixed_targets.mixup_weight.tolist() == [0.75, 1, 0.25]
    assert mixed_targets.xyxy[2].tolist() == [2, 2, 9, 9]
    assert not mixed_targets.is_fully_labeled.any()
