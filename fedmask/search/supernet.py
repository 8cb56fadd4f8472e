"""One set of weights that all architectures of a search space share (Guo et al. 2020)."""

from collections.abc import Iterator
from typing import cast, override

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm, conv2d, linear

from fedmask.common.arrays import StateDict
from fedmask.models.blocks import build_conv_bn
from fedmask.models.config import SEARCHED_CONV_COUNT, SrnetConfig
from fedmask.models.inheritance import inherit_state, slice_state
from fedmask.models.srnet_layout import (
    ConvLayer,
    get_linear_name,
    get_stem,
    list_basic_blocks,
    list_conv_layers,
)
from fedmask.models.state import get_state, set_state
from fedmask.search.space import SearchSpace, choose_item, replace_operations
from fedmask.training.augmentation.crops import resize_batch
from fedmask.training.losses.base import Losses
from fedmask.training.tasks.base import Task
from fedmask.vision.labels import Label

# This fraction of the steps trains plain architectures, so that the baseline is not undertrained.
_PLAIN_STEP_FRACTION = 0.25


class Supernet(nn.Module):
    """Has a branch for each operation of each convolution, and runs those of `architecture`.

    A narrower layer uses the leading channels of its branch. Running statistics would mix all
    architectures, so normalization always uses the statistics of the batch.

    Args:
        space: The architectures.
        config: With `state`, the SRNet from which every branch inherits its initial weights.
        state: Its weights.
    """

    def __init__(self, space: SearchSpace, config: SrnetConfig, state: StateDict) -> None:
        super().__init__()
        self.architecture = space.reference
        self.branches = nn.ModuleDict()
        for operation in space.operations:
            variant = replace_operations(space.reference, [operation] * SEARCHED_CONV_COUNT)
            variant_state = inherit_state(config, state, variant)
            for layer in list_conv_layers(variant):
                branch = build_conv_bn(*layer.shape)
                set_state(branch, _select_module_state(variant_state, layer.name))
                self.branches[_get_branch_key(layer)] = branch
        self.output = nn.Linear(config.stage_widths[-1], len(Label))
        set_state(self.output, _select_module_state(variant_state, get_linear_name(config)))

    @override
    def forward(self, bgr: Tensor) -> Tensor:
        # oneDNN's bfloat16 gradients are wrong on the smallest feature maps.
        with torch.autocast("cpu", enabled=False):
            x = resize_batch(bgr, self.architecture.size)
            x = self._run_layer(get_stem(self.architecture), x).relu_()
            for first, second, shortcut in list_basic_blocks(self.architecture):
                residual = self._run_layer(second, self._run_layer(first, x).relu_())
                x = (residual + (self._run_layer(shortcut, x) if shortcut else x)).relu_()
            return linear(x.mean((2, 3)), self.output.weight[:, : x.shape[1]], self.output.bias)

    def extract_state(self, architecture: SrnetConfig) -> StateDict:
        """Return the weights of `architecture`. Its running statistics need training steps."""
        modules = {
            layer.name: self.branches[_get_branch_key(layer)]
            for layer in list_conv_layers(architecture)
        }
        modules[get_linear_name(architecture)] = self.output
        state = {
            f"{name}.{key}": array
            for name, module in modules.items()
            for key, array in get_state(module).items()
        }
        return slice_state(state, architecture)

    def _run_layer(self, layer: ConvLayer, x: Tensor) -> Tensor:
        conv, norm = cast("tuple[nn.Conv2d, nn.BatchNorm2d]", self.branches[_get_branch_key(layer)])
        in_channels, out_channels, kernel_size, stride, dilation = layer.shape
        if kernel_size == 1:  # See `_replace_narrow_stride` in `training.acceleration`.
            x = x[..., ::stride, ::stride]
            stride = 1
        kernel = conv.weight[:out_channels, :in_channels]
        x = conv2d(x, kernel, None, stride, conv.padding, dilation)
        scale = norm.weight[:out_channels]
        return batch_norm(x, None, None, scale, norm.bias[:out_channels], training=True)


class SupernetTask:
    """Trains another architecture of `space` in each step of `task`, whose network is `network`."""

    def __init__(self, task: Task, network: Supernet, space: SearchSpace) -> None:
        self.network = network
        self._task = task
        self._space = space
        self._plain_architectures = space.list_plain()

    def __len__(self) -> int:
        return len(self._task)

    def iterate_losses(self, batch_size: int, rng: np.random.Generator) -> Iterator[Losses]:
        """Yield the losses of `task`, and sample an architecture before each forward pass."""
        self._sample_architecture(rng)
        for losses in self._task.iterate_losses(batch_size, rng):
            yield losses
            self._sample_architecture(rng)

    def _sample_architecture(self, rng: np.random.Generator) -> None:
        if rng.random() < _PLAIN_STEP_FRACTION:
            self.network.architecture = choose_item(self._plain_architectures, rng)
        else:
            self.network.architecture = self._space.sample(rng)


def _get_branch_key(layer: ConvLayer) -> str:
    return f"{layer.name.replace('.', '_')}_k{layer.shape.kernel_size}_d{layer.shape.dilation}"


def _select_module_state(state: StateDict, name: str) -> StateDict:
    prefix = f"{name}."
    return {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
