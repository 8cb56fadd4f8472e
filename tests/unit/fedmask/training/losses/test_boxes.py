import math

import pytest
import torch
from torchvision import ops

from fedmask.models.component_config import BoxLossConfig
from fedmask.training.losses.boxes import (
    compute_box_loss,
    compute_mixed_confidence_loss,
    compute_quality_focal_loss,
)


def compute_loss(predicted, target, overlap, norm_penalty=0):
    config = BoxLossConfig(box=1, overlap=overlap, norm_penalty=norm_penalty)
    predicted = torch.as_tensor(predicted).float()
    return compute_box_loss(predicted, torch.as_tensor(target).float(), config)


@pytest.mark.parametrize(
    ("overlap", "reference"),
    [
        ("giou", ops.generalized_box_iou_loss),
        ("diou", ops.distance_box_iou_loss),
        ("ciou", ops.complete_box_iou_loss),
    ],
)
def test_loss_and_gradient_equal_torchvisions(overlap, reference):
    xywh = 1 + 39 * torch.rand(2, 200, 4, generator=torch.Generator().manual_seed(0))
    predicted, target = ops.box_convert(xywh, "xywh", "xyxy").requires_grad_()
    actual = compute_loss(predicted, target, overlap)
    expected = reference(predicted, target)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual.sum(), predicted), torch.autograd.grad(expected.sum(), predicted)
    )


@pytest.mark.parametrize(
    ("overlap", "base_loss"),
    [("iou", 6 / 7), ("squared_iou", 48 / 49), ("giou", 6 / 7 + 2 / 9), ("ciou", 6 / 7 + 1 / 9)],
)
def test_norm_penalty_value(overlap, base_loss):
    """The intersection's diagonal is a third of the enclosing box's, so delta is 8/9."""
    predicted = [0, 0, 2, 2]
    target = [1, 1, 3, 3]
    penalty = 0.3 * (8 / 9 - 0.5) + 0.35 * 64 / 81
    assert compute_loss(predicted, target, overlap).item() == pytest.approx(base_loss, abs=1e-5)
    penalized = compute_loss(predicted, target, overlap, norm_penalty=2)
    assert penalized.item() == pytest.approx(base_loss + 2 * penalty, abs=1e-5)


def test_disjoint_boxes_get_the_maximum_penalty():
    loss = compute_loss([0, 0, 2, 2], [5, 0, 7, 2], "iou", norm_penalty=1)
    assert loss.item() == pytest.approx(1 + 0.15 + 0.35)


def test_confidence_loss_values():
    logit = torch.full((2,), math.log(3))  # a confidence of 0.75
    mixed = compute_mixed_confidence_loss(logit, torch.tensor([1.0, 0]))
    assert mixed.tolist() == pytest.approx([math.log(4 / 3), 9 / 16])
    focal = compute_quality_focal_loss(torch.tensor(0.0), torch.tensor(0.9))
    assert focal.item() == pytest.approx(math.log(2) * 0.16)
