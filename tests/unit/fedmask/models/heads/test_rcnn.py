import pytest
import torch

from fedmask.models.component_config import RcnnHeadConfig
from fedmask.models.heads.rcnn import RcnnHead


@pytest.fixture
def head():
    sizes = ((8, 12), (16, 24), (32, 48))
    config = RcnnHeadConfig(kind="rcnn", sizes=sizes, ratios=(1,), width=8, proposals=5, samples=4)
    return RcnnHead([4, 4, 4], config)


@pytest.fixture
def levels():
    return [torch.rand(1, 4, side, side) for side in (8, 4, 2)]


def test_losses_cover_both_stages(head, levels):
    target = {"boxes": torch.tensor([[8.0, 8, 30, 30]]), "labels": torch.tensor([2])}
    losses = head.compute_losses(levels, 64, [target])
    assert list(losses) == ["objectness", "rpn_box_reg", "classifier", "box_reg"]
    assert all(loss.isfinite() for loss in losses.values())


@torch.no_grad()
def test_score_and_probabilities_exclude_the_background_class(head, levels):
    class_layer = head.regions.box_predictor.cls_score
    class_layer.weight.zero_()
    class_layer.bias.copy_(torch.tensor([0.2, 0.2, 0.4, 0.2]).log())

    candidates = head.eval().predict(levels, 64, 64, torch.tensor(0.0))

    assert candidates.score.tolist() == pytest.approx([0.8] * 5)
    assert candidates.attributes[0].tolist() == pytest.approx([0.25, 0.5, 0.25])
