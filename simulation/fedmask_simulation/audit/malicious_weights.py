"""Weights that a malicious server sends to learn the most. A site's guarantee covers any weights.

They are random, so they have seen no data. A trained network's gradients are much more alike.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

from fedmask.common.arrays import FloatArray, StateDict
from fedmask.data.face_crops import FaceCrops
from fedmask.federation.adapter import list_adapter_layers, replace_adapter
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.models.config import SrnetConfig
from fedmask.models.factory import build_network
from fedmask.models.serialization import ModelFile
from fedmask.models.state import get_state
from fedmask_simulation.audit.gradients import convert_crops, create_gradient_model

_CALIBRATION_FACE_COUNT = 64
_HEAD_WEIGHT_FACTOR = 0.1  # The logits then hardly depend on the face.
_DOMINANT_QUANTILE = 0.99
_DOMINANT_FACTOR = 3
_MIN_RELATIVE_RMS = 0.1  # of the median, so that an inactive channel is not amplified without bound


def create_malicious_model(
    config: SrnetConfig,
    mode: PrivacyMode,
    faces: FaceCrops,
    *,
    logits: FloatArray,
    shift: float,
    seed: int,
) -> ModelFile:
    """Create a random network whose statistics suit `faces`, which the attacker knows.

    Args:
        config: The architecture.
        mode: The kind of release for which the weights are intended.
        faces: Examples of the inputs.
        logits: (3,) the network's approximate output for any face.
        shift: The shift of each batch normalization. With 0, the gradients of different faces are
            almost orthogonal. A higher value makes the network more linear, and easier to invert.
        seed: The seed of the weights.
    """
    faces = faces[:_CALIBRATION_FACE_COUNT]
    network = build_network(config, seed=seed)
    with torch.no_grad():
        for layer in network.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = 1
                nn.init.constant_(layer.bias, shift)
            elif isinstance(layer, nn.Linear):
                layer.weight.mul_(_HEAD_WEIGHT_FACTOR)
                layer.bias.copy_(torch.from_numpy(logits))
        network(convert_crops(faces.crops, config.size))
    model = ModelFile(config, get_state(network))
    if mode is PrivacyMode.FULL_MODEL:
        return model  # Adam already equalizes the coordinates.
    gradients = create_gradient_model(mode, model).compute_face_gradients(faces)
    return replace(model, state=_equalize_scale_gradients(model.state, gradients))


def _equalize_scale_gradients(state: StateDict, gradients: FloatArray) -> StateDict:
    """Give all scales gradients of equal magnitude, without changing the network's function.

    Otherwise the first layers would take up most of a clipped gradient's norm.
    """
    rms = np.sqrt(np.square(gradients).mean((0, 1)))
    target_rms = _DOMINANT_FACTOR * np.quantile(rms, _DOMINANT_QUANTILE)
    factors = replace_adapter(state, target_rms / rms.clip(_MIN_RELATIVE_RMS * np.median(rms)))
    equalized = dict(state)
    for layer in list_adapter_layers(state):
        factor = factors[f"{layer}.weight"]
        convolution = f"{layer.rpartition('.')[0]}.0.weight"
        equalized[convolution] = state[convolution] * factor[:, None, None, None]
        equalized[f"{layer}.running_mean"] = state[f"{layer}.running_mean"] * factor
        equalized[f"{layer}.weight"] = state[f"{layer}.weight"] / factor
    return equalized
