"""Temperature scaling (Guo et al. 2017, section 4.2) and class priors, in the last layer."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from torch import nn

from fedmask.common.arrays import FloatArray, IntArray
from fedmask.common.errors import ConfigError
from fedmask.data.face_crops import FaceCrops
from fedmask.models.config import SrnetConfig
from fedmask.training.tasks.classification import Classifier

_MIN_ERROR_COUNT = 10  # With fewer errors, the fit would only sharpen every prediction.
_TEMPERATURE_BOUNDS = (0.25, 4)


def calibrate_classifier(classifier: Classifier, holdout: FaceCrops) -> float | None:
    """Fit an SRNet's confidence to the unseen faces `holdout`, in place.

    Returns:
        The temperature. None, with the network unchanged, if it has another architecture or makes
        too few errors on `holdout`.
    """
    if not isinstance(classifier.config, SrnetConfig):
        return None
    logits = classifier.compute_logits(holdout.crops).astype(float)
    error_count = np.count_nonzero(logits.argmax(1) != holdout.label)
    if error_count < _MIN_ERROR_COUNT:
        return None
    temperature = _fit_temperature(logits, holdout.label)
    with torch.no_grad():
        for parameter in _get_output_layer(classifier).parameters():
            # The sum of the logits is the log-odds of a face, and stays as it is.
            class_mean = parameter.mean(0)
            parameter.sub_(class_mean).div_(temperature).add_(class_mean)
    return temperature


def add_logit_offsets(classifier: Classifier, offsets: Sequence[float]) -> None:
    """Multiply an SRNet's odds of each `Label` by the exponential of its offset, in place."""
    if not isinstance(classifier.config, SrnetConfig):
        raise ConfigError(f"logit_offsets applies to an SRNet, not to '{classifier.config.kind}'")
    bias = _get_output_layer(classifier).bias
    with torch.no_grad():
        bias.add_(bias.new_tensor(offsets) - float(np.mean(offsets)))  # keeps the logits' sum


def _get_output_layer(classifier: Classifier) -> nn.Linear:
    layers = classifier.network.modules()
    (output_layer,) = (layer for layer in layers if isinstance(layer, nn.Linear))
    return output_layer


def _fit_temperature(logits: FloatArray, labels: IntArray) -> float:
    def compute_cross_entropy(temperature: float) -> float:
        log_probabilities = log_softmax(logits / temperature, 1)
        return -float(log_probabilities[np.arange(len(logits)), labels].mean())

    return float(minimize_scalar(compute_cross_entropy, bounds=_TEMPERATURE_BOUNDS).x)
