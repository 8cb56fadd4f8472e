import math
from dataclasses import replace

import pytest
import torch

from fedmask.models.heads.drfl import DrflHead
from fedmask.training.losses.drfl import DynamicLoss, RetinaFaceLoss
from tests.helpers.torch import make_targets

CPU = torch.device("cpu")
RAW_SHAPE = (1, 12**2 + 6**2 + 3**2, 15)  # for a 96 px input


@pytest.fixture
def dynamic_loss(locator_config):
    config = locator_config.model
    return DynamicLoss(config, DrflHead([4, 4, 4], config.head), CPU)


@pytest.fixture
def retinaface_loss(locator_config):
    config = replace(locator_config.model, loss=replace(locator_config.model.loss, box=3))
    return RetinaFaceLoss(config, DrflHead([4, 4, 4], config.head), CPU)


def test_retinaface_loss_values(retinaface_loss):
    """A face equal to one 16 px anchor has one positive, three negatives and offsets of zero."""
    raw = torch.zeros(RAW_SHAPE)
    raw[..., 1] = 0.5
    losses = retinaface_loss(raw, make_targets([[12, 12, 28, 28]]))
    assert losses["score"].item() == pytest.approx(4 * math.log(2))
    assert losses["box"].item() == pytest.approx(3 * 0.5 * 0.5**2)
    assert losses["landmarks"].item() == 0


@pytest.mark.parametrize("boxes", [[], [[5, 5, 5, 5]], [[0, 0, 96, 96], [1, 1, 3, 3]]])
def test_gradients_are_finite_for_degenerate_boxes(dynamic_loss, retinaface_loss, boxes):
    raw = torch.randn(RAW_SHAPE, generator=torch.manual_seed(0), requires_grad=True)
    targets = make_targets(boxes)
    for losses in (dynamic_loss(raw, targets, raw.detach() / 2), retinaface_loss(raw, targets)):
        (gradient,) = torch.autograd.grad(sum(losses.values()), raw)
        assert gradient.isfinite().all()
        assert losses["score"] > 0


def test_likely_face_is_penalized_only_in_fully_labeled_samples(dynamic_loss):
    raw = torch.full(RAW_SHAPE, -20.0)
    raw[0, 30, 0] = 3
    assert dynamic_loss(raw, make_targets([], complete=True))["score"] > 2
    assert dynamic_loss(raw, make_targets([], complete=False))["score"] < 1e-6


def test_distillation_moves_scores_and_boxes_to_the_teachers(dynamic_loss):
    teacher_raw = torch.zeros(RAW_SHAPE)
    teacher_raw[..., 0] = -6
    teacher_raw[0, 30, :5] = torch.tensor([2, 1, -1, 0.5, 0.5])
    raw = torch.zeros(RAW_SHAPE, requires_grad=True)
    optimizer = torch.optim.Adam([raw], 0.05)
    for _ in range(150):
        losses = dynamic_loss(raw, make_targets([]), teacher_raw)
        optimizer.zero_grad()
        (losses["taught_score"] + losses["taught_box"]).backward()
        optimizer.step()
    torch.testing.assert_close(raw[0, 30, :5], teacher_raw[0, 30, :5], atol=0.25, rtol=0)
    assert raw[0, 31, 0] < -2
