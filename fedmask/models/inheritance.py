"""Initializing an SRNet from a trained one with other kernels, dilations or wider stages."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedmask.common.arrays import FloatArray, StateDict
from fedmask.common.errors import ConfigError
from fedmask.models.config import ModelConfig, SrnetConfig
from fedmask.models.srnet_layout import (
    get_linear_name,
    get_stem,
    list_basic_blocks,
    list_conv_layers,
)

_NORM_KEYS = ("weight", "bias", "running_mean", "running_var")
_NORM_EPSILON = 1e-5


class _ChannelGroup(NamedTuple):
    """The names of the layers that write, and that read, one set of channels."""

    producers: list[str]
    consumers: list[str]


def inherit_state(source: ModelConfig, state: StateDict, target: ModelConfig) -> StateDict:
    """Return weights for `target` with the most important channels of the `source` network.

    The result needs training, unless `target` differs only in larger kernels.

    Raises:
        ConfigError: Either is no SRNet20, or a stage of `target` is wider than in `source`.
    """
    if not (
        isinstance(source, SrnetConfig)
        and isinstance(target, SrnetConfig)
        and not (source.bottleneck or target.bottleneck)
    ):
        raise ConfigError("inherit needs ResNet18's layout in both start and model", "omit inherit")
    if np.greater(target.stage_widths, source.stage_widths).any():
        raise ConfigError(
            f"inherit: model has the widths {list(target.stage_widths)}, and start is narrower",
            f"choose model.widths of at most {list(source.stage_widths)}",
        )
    return slice_state(_sort_channels(source, state), target)


def slice_state(state: StateDict, target: SrnetConfig) -> StateDict:
    """Return the leading channels of each layer of `state`, with the kernel sizes of `target`."""
    sliced = {}
    for name, shape, _ in list_conv_layers(target):
        kernel = state[f"{name}.0.weight"][: shape.out_channels, : shape.in_channels]
        sliced[f"{name}.0.weight"] = _resize_kernel(kernel, shape.kernel_size)
        for key in _NORM_KEYS:
            sliced[f"{name}.1.{key}"] = state[f"{name}.1.{key}"][: shape.out_channels]
    linear = get_linear_name(target)
    sliced[f"{linear}.weight"] = state[f"{linear}.weight"][:, : target.stage_widths[-1]]
    sliced[f"{linear}.bias"] = state[f"{linear}.bias"]
    return {name: array.copy() for name, array in sliced.items()}


def _resize_kernel(kernel: FloatArray, size: int) -> FloatArray:
    """Add each tap to the nearest tap of a centered kernel of `size`, which keeps their sum."""
    old_size = kernel.shape[-1]
    nearest_taps = np.clip(np.arange(old_size) + (size - old_size) // 2, 0, size - 1)
    assignment = np.eye(size, dtype=kernel.dtype)[nearest_taps]
    resized: FloatArray = assignment.T @ kernel @ assignment
    return resized


def _sort_channels(config: SrnetConfig, state: StateDict) -> StateDict:
    """Return an equivalent state in which each layer's channels have decreasing importance."""
    state = dict(state)
    linear = get_linear_name(config)
    for producers, consumers in _list_channel_groups(config):
        variance = np.sum([state[f"{name}.1.weight"] ** 2 for name in producers], 0)
        order = np.argsort(-variance * _compute_input_gain(state, consumers), stable=True)
        for name in producers:
            for key in ("0.weight", *(f"1.{key}" for key in _NORM_KEYS)):
                state[f"{name}.{key}"] = state[f"{name}.{key}"][order]
        keys = [f"{name}.0.weight" for name in consumers]
        if f"{len(list_basic_blocks(config))}.body.2" in producers:
            keys.append(f"{linear}.weight")
        for key in keys:
            state[key] = state[key][:, order]
    return state


def _compute_input_gain(state: StateDict, consumers: Sequence[str]) -> FloatArray:
    """Return the output variance of `consumers` per unit of variance in each input channel."""
    gains = []
    for name in consumers:
        norm_gain = state[f"{name}.1.weight"] ** 2 / (
            state[f"{name}.1.running_var"] + _NORM_EPSILON
        )
        gains.append(norm_gain @ np.square(state[f"{name}.0.weight"]).sum((2, 3)))
    return np.asarray(np.sum(gains, 0))


def _list_channel_groups(config: SrnetConfig) -> list[_ChannelGroup]:
    """Return a group for the inside of each block, and one for each stage's residual path."""
    residual = _ChannelGroup([get_stem(config).name], [])
    groups = [residual]
    for first, second, shortcut in list_basic_blocks(config):
        groups.append(_ChannelGroup([first.name], [second.name]))
        residual.consumers.append(first.name)
        if shortcut:
            residual.consumers.append(shortcut.name)
            residual = _ChannelGroup([shortcut.name], [])
            groups.append(residual)
        residual.producers.append(second.name)
    return groups
