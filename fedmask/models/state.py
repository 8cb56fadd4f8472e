"""Copying weights between a torch network and NumPy arrays."""

import torch
from torch import Tensor, nn

from fedmask.common.arrays import StateDict
from fedmask.common.errors import ModelError


class StateMismatchError(ModelError):
    """A state's names or shapes differ from those of the network."""


def get_state_tensors(network: nn.Module) -> dict[str, Tensor]:
    """Return the floating-point parameters and buffers, which share memory with `network`.

    Batch normalization's integer step counters affect no output, and are omitted.
    """
    tensors = network.state_dict()
    return {name: tensor for name, tensor in tensors.items() if tensor.is_floating_point()}


def get_state(network: nn.Module) -> StateDict:
    """Return a copy of the floating-point parameters and buffers."""
    tensors = get_state_tensors(network)
    return {name: tensor.cpu().numpy().copy() for name, tensor in tensors.items()}


def set_state(network: nn.Module, state: StateDict) -> None:
    """Copy `state` into `network`, or raise `StateMismatchError` before changing anything.

    `load_state_dict` takes five times as long, which matters with a thousand simulated clients.
    """
    tensors = get_state_tensors(network)
    expected_shapes = {name: tensor.shape for name, tensor in tensors.items()}
    actual_shapes = {name: array.shape for name, array in state.items()}
    if actual_shapes != expected_shapes:
        raise StateMismatchError("the weights do not match the architecture")
    for name, tensor in tensors.items():
        tensor.copy_(torch.tensor(state[name]))
