import math

import pytest
import torch

from fedmask.models.component_config import DrflHeadConfig
from fedmask.models.heads.drfl import DrflHead


@pytest.fixture
def head():
    config = DrflHeadConfig(priors=((8, 16), (32,), (64,)), variances=(0.25, 0.5))
    return DrflHead([4, 4, 4], config)


def test_priors_are_ordered_by_level_row_column_and_size(head):
    priors = head.create_priors(32, 32, torch.device("cpu")).tolist()
    assert len(priors) == 2 * 16 + 4 + 1
    assert priors[:3] == [[4, 4, 8], [4, 4, 16], [12, 4, 8]]
    assert priors[-2:] == [[24, 24, 32], [16, 16, 64]]


def test_initial_score_is_one_percent(head):
    raw = head([torch.zeros(1, 4, side, side) for side in (4, 2, 1)])
    assert raw.shape == (1, 37, 15)
    torch.testing.assert_close(raw[0, :, 0].sigmoid(), torch.full((37,), 0.01), atol=1e-4, rtol=0)


def test_decoding(head):
    raw = torch.tensor([3, 1, -1, 2 * math.log(2), 0, 2, 4, *[0] * 8])
    decoded = head.decode(raw, torch.tensor([100.0, 50, 16]))
    assert decoded.logit == 3
    assert decoded.xyxy.tolist() == pytest.approx([88, 38, 120, 54])
    assert decoded.landmarks[:2].tolist() == [[108, 66], [100, 50]]


def test_decoded_size_is_bounded(head):
    decoded = head.decode(torch.full((15,), 1000.0), torch.tensor([0.0, 0, 16]))
    assert decoded.xyxy.isfinite().all()
