import pytest
import torch

from fedmask.common.errors import ConfigError
from fedmask.models.factory import build_network
from fedmask.models.pruning import prune_locator
from tests.helpers.config import TINY_LOCATOR, load_training_config


@torch.no_grad()
def test_pruning_removes_channels_without_effect_first():
    config = load_training_config(*TINY_LOCATOR).model
    network = build_network(config).eval()
    (_, first_norm), _, (second_conv, _) = network.backbone.stages[0][1].body
    first_norm.weight[[0, 5, 6, 9]] = 0  # These channels are never active.
    second_conv.weight[:, [2, 3, 11, 14]] = 0  # These channels are never read.
    bgr = 255 * torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    expected = network(bgr)

    pruned_config, pruned = prune_locator(config, network, (8, 16, 16))
    assert pruned_config.backbone.inner == (8, 16, 16)
    torch.testing.assert_close(pruned.eval()(bgr), expected)

    _, overpruned = prune_locator(pruned_config, pruned, (4, 16, 16))
    assert not torch.allclose(overpruned.eval()(bgr), expected)


def test_pruning_cannot_widen_a_pruned_locator():
    config = load_training_config(*TINY_LOCATOR).model
    pruned_config, pruned = prune_locator(config, build_network(config), (8, 16, 16))
    with pytest.raises(ConfigError, match=r"at most \[8, 16, 16\]"):
        prune_locator(pruned_config, pruned, (12, 16, 16))


@pytest.mark.parametrize("name", ["srnet20", "drfl_teacher"])
def test_pruning_requires_a_locator_with_the_plain_backbone(name):
    config = load_training_config(f"model={name}").model
    with pytest.raises(ConfigError, match="plain backbone"):
        prune_locator(config, torch.nn.Identity(), (8, 8, 8))
