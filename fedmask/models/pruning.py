"""Channel pruning inside the residual blocks of a trained locator's plain backbone."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import torch
from torch import nn

from fedmask.common.errors import ConfigError
from fedmask.models.blocks import ResidualBlock
from fedmask.models.config import DrflConfig, ModelConfig
from fedmask.models.factory import restore_network
from fedmask.models.state import get_state

_NORMAL_QUANTILES = torch.special.ndtri(torch.linspace(0.005, 0.995, 100))


def prune_locator(
    config: ModelConfig, network: nn.Module, inner_widths: Sequence[int]
) -> tuple[DrflConfig, nn.Module]:
    """Keep `inner_widths` channels between the two convolutions of each stage's blocks.

    Returns the pruned config and a new network. `network` is modified, and must be discarded.
    """
    if config.kind != "drfl" or config.backbone.kind != "plain":
        raise ConfigError("prune needs a locator with the plain backbone", "remove the setting")
    max_widths = config.backbone.inner_widths
    if any(width > max_width for width, max_width in zip(inner_widths, max_widths, strict=True)):
        raise ConfigError(
            f"prune={list(inner_widths)}: wider than the model",
            f"choose at most {list(max_widths)}",
        )
    stages = network.get_submodule("backbone.stages").children()
    for stage, width in zip(stages, inner_widths, strict=True):
        for layer in stage.children():
            if isinstance(layer, ResidualBlock):
                _prune_block(layer, width)
    inner = cast("tuple[int, int, int]", tuple(inner_widths))
    pruned_config = replace(config, backbone=replace(config.backbone, inner=inner))
    return pruned_config, restore_network(pruned_config, get_state(network))


@torch.no_grad()
def _prune_block(block: ResidualBlock, width: int) -> None:
    """Keep the `width` inner channels that add the most variance to the block's output."""
    first_conv, first_norm = cast("tuple[nn.Conv2d, nn.BatchNorm2d]", block.body[0])
    second_conv, second_norm = cast("tuple[nn.Conv2d, nn.BatchNorm2d]", block.body[2])
    assert second_norm.running_mean is not None
    assert second_norm.running_var is not None

    # Each channel's activations, assuming that batch normalization makes them Gaussian.
    activations = (first_norm.weight[:, None] * _NORMAL_QUANTILES + first_norm.bias[:, None]).relu()
    gain = second_norm.weight.square() / (second_norm.running_var + second_norm.eps)
    importance = activations.var(1) * (gain @ second_conv.weight.square().sum((2, 3)))
    kept, dropped = importance.argsort(descending=True).tensor_split([width])

    # The dropped channels' mean contribution is folded into the second normalization.
    dropped_weights = second_conv.weight.sum((2, 3))[:, dropped]
    second_norm.running_mean -= dropped_weights @ activations.mean(1)[dropped]

    parameters = [first_conv.weight, first_norm.weight, first_norm.bias]
    for tensor in (*parameters, first_norm.running_mean, first_norm.running_var):
        assert tensor is not None
        tensor.data = tensor[kept]
    second_conv.weight.data = second_conv.weight[:, kept]
