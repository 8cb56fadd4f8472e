import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedmask.models.component_config import YoloHeadConfig, YoloLossConfig
from fedmask.models.heads.yolo import YoloHead
from fedmask.training.losses.yolo import YoloLoss, assign_anchors
from tests.helpers.torch import make_targets

CPU = torch.device("cpu")
ANCHORS = tuple((4.0 * 2**index, 4.0 * 2**index) for index in range(9))
HEAD = YoloHead([4, 4, 4], YoloHeadConfig(kind="yolo", anchors=ANCHORS, iou_aware=True))


def test_loss_values():
    """All outputs are zero, so the box is its 8 px anchor, and covers 64/80 of the face."""
    loss_config = YoloLossConfig(
        box=2.5, overlap="squared_iou", coordinates=1, confidence="mixed", background=0.5
    )
    loss_function = YoloLoss(SimpleNamespace(size=32, loss=loss_config), HEAD, CPU)
    losses = loss_function(torch.zeros(1, 63, 9), make_targets([[7, 8, 17, 16]]))
    expected = {
        "object": math.log(2),
        "background": 0.5 * 62 / 4,
        "box": 2.5 * (1 - 0.8**2),
        "class": math.log(3),
        "coordinates": (2 * math.log(2) + math.log(10 / 8)) * (2 - 80 / 1024),
        "iou_aware": math.log(2),
    }
    assert {name: loss.item() for name, loss in losses.items()} == pytest.approx(expected, abs=1e-5)


def test_predicted_iou_contributes_to_the_score():
    raw = torch.zeros(1, 63, 9)
    raw[..., -1] = math.log(9)  # an IoU of 0.9
    score = HEAD.predict(raw, 32, 32, torch.tensor(0.0)).score
    assert score[0].item() == pytest.approx(0.5**0.6 * 0.9**0.4)


@given(st.integers(0, 1000))
def test_every_face_gets_anchors_in_the_cell_of_its_center(seed):
    top_left, size_wh = np.random.default_rng(seed).uniform(1, 40, (2, 5, 2)).astype(np.float32)
    xyxy = torch.tensor(np.hstack([top_left, top_left + size_wh]))
    face_index, prior_index = assign_anchors(xyxy, torch.tensor(ANCHORS), 96)
    assert set(face_index.tolist()) == set(range(5))
    priors = HEAD.create_priors(96, 96, CPU)[prior_index]
    centers = (xyxy[face_index, :2] + xyxy[face_index, 2:]) / 2
    position_in_cell = (centers - priors[:, :2]) / priors[:, 2:3]
    assert ((position_in_cell >= 0) & (position_in_cell <= 1)).all()
