from dataclasses import replace

import pytest
import torch

from fedmask.models.component_config import STRIDES
from fedmask.models.detection_model import DetectionModel
from tests.helpers.config import load_training_config

ANCHORS = tuple((8.0 * number, 8.0 * number) for number in range(1, 10))


@pytest.mark.parametrize(
    ("name", "attribute_shape"),
    [("drfl", (5, 2)), ("am_nfpn_small", (3,)), ("fmd_yolo_small", (3,)), ("rhf_small", (3,))],
)
@torch.no_grad()
def test_components_follow_their_interfaces(name, attribute_shape):
    config = load_training_config(f"model={name}").model
    if config.head.kind == "yolo":
        config = replace(config, head=replace(config.head, anchors=ANCHORS))
    model = DetectionModel(config).eval()
    levels = 255 * torch.rand(1, 3, 64, 96)

    for component in (model.backbone, model.neck):
        levels = component(levels)
        assert [level.shape[1:] for level in levels] == [
            (channels, 64 // stride, 96 // stride)
            for channels, stride in zip(component.out_channels, STRIDES, strict=True)
        ]

    raw = model.head(levels)
    candidates = model.head.predict(raw, 64, 96, torch.tensor(0.0))
    count = len(candidates.score)
    assert count > 0
    assert candidates.xyxy.shape == (count, 4)
    assert candidates.attributes.shape == (count, *attribute_shape)

    max_score = candidates.score.max()
    best = model.head.predict(raw, 64, 96, max_score)
    torch.testing.assert_close(best.xyxy, candidates.xyxy[candidates.score == max_score])
