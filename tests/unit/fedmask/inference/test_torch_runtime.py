import numpy as np
import pytest
import torch

from fedmask import weights
from fedmask.data.sample import read_portrait
from fedmask.inference.localization import resize_and_pad
from fedmask.inference.metadata import NetworkMetadata
from fedmask.inference.torch_runtime import InferenceModule, TorchNetwork
from fedmask.models.factory import build_network, load_network
from fedmask.models.family import ModelFamily
from tests.helpers.config import TINY_CLASSIFIER, TINY_LOCATOR, load_training_config


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (TINY_CLASSIFIER, NetworkMetadata(ModelFamily.CLASSIFIER, 16)),
        (TINY_LOCATOR, NetworkMetadata(ModelFamily.LOCATOR, 96, 0.4, alignment=8)),
        (["model=rhf_small"], NetworkMetadata(ModelFamily.DETECTOR, 512, 0.4)),
        (["model=fmd_yolo_small"], NetworkMetadata(ModelFamily.DETECTOR, 512, 0.4, "matrix", 1024)),
    ],
)
def test_metadata_follows_the_config(overrides, expected):
    config = load_training_config(*overrides).model
    assert InferenceModule(config, build_network(config)).metadata == expected


@torch.no_grad()
def test_folded_stem_gives_the_boxes_of_the_trained_locator():
    batch, _ = resize_and_pad(read_portrait(), 328, 8)
    _, network = load_network(weights.LOCATOR)
    raw = network(torch.from_numpy(batch).permute(0, 3, 1, 2).float())[0]
    priors = network.head.create_priors(*batch.shape[1:3], torch.device("cpu"))
    expected = network.head.decode(raw, priors)

    _, xyxy, _ = TorchNetwork.load(weights.LOCATOR, "cpu")(batch, np.array(0.3))

    assert 0 < len(xyxy) < 30
    np.testing.assert_allclose(xyxy, expected.xyxy[expected.logit.sigmoid() >= 0.3], atol=0.01)
