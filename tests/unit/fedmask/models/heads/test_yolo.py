import math

import pytest
import torch

from fedmask.models.component_config import YoloHeadConfig
from fedmask.models.heads.yolo import YoloHead

ANCHORS = tuple((4.0 * 2**index, 4.0 * 2**index) for index in range(9))


def build_head(*, iou_aware):
    return YoloHead([4, 4, 4], YoloHeadConfig(kind="yolo", anchors=ANCHORS, iou_aware=iou_aware))


def test_priors_are_ordered_by_level_row_column_and_anchor():
    priors = build_head(iou_aware=False).create_priors(32, 32, torch.device("cpu")).tolist()
    assert len(priors) == 3 * (16 + 4 + 1)
    assert priors[2:4] == [[0, 0, 8, 16, 16], [8, 0, 8, 4, 4]]
    assert priors[-1] == [0, 0, 32, 1024, 1024]


def test_zero_outputs_decode_to_the_anchor_at_the_cell_center():
    candidates = build_head(iou_aware=False).predict(torch.zeros(1, 63, 8), 32, 32, torch.tensor(0))
    assert candidates.score[0] == 0.5
    assert candidates.xyxy[0].tolist() == [2, 2, 6, 6]
    assert candidates.attributes[0].tolist() == pytest.approx([1 / 3] * 3)


def test_iou_aware_score_is_a_weighted_geometric_mean():
    raw = torch.zeros(1, 63, 9)
    raw[..., -1] = math.log(9)  # an IoU of 0.9
    candidates = build_head(iou_aware=True).predict(raw, 32, 32, torch.tensor(0))
    assert candidates.score[0].item() == pytest.approx(0.5**0.6 * 0.9**0.4)
