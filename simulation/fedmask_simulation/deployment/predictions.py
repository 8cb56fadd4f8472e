"""Classifying faces, so that no model sees the same set twice."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from scipy.special import softmax

from fedmask.common.arrays import FloatArray, ImageArray, StateDict
from fedmask.common.hashing import compute_sha256
from fedmask.data.face_crops import FaceCrops
from fedmask.models.config import SrnetConfig
from fedmask.models.factory import restore_network
from fedmask.models.serialization import ModelFile, serialize_state
from fedmask.training.tasks.classification import Classifier
from fedmask.vision.labels import Label

_BATCH_SIZE = 32  # A larger batch does not fit a CPU's cache.


@dataclass(frozen=True, eq=False)
class Model:
    """A classifier's weights. Its network is built on first use."""

    config: SrnetConfig
    state: StateDict
    device: torch.device

    @cached_property
    def digest(self) -> str:
        """The SHA-256 digest of the weights."""
        return compute_sha256(serialize_state(self.state))

    @cached_property
    def _classifier(self) -> Classifier:
        return Classifier(self.config, restore_network(self.config, self.state), self.device)

    def to_model_file(self) -> ModelFile:
        """Return the architecture and the weights, without provenance."""
        return ModelFile(self.config, self.state)

    def predict_probabilities(self, crops: ImageArray) -> FloatArray:
        """Return the (n, 3) class probabilities of n stored crops."""
        logits: list[FloatArray] = [np.empty((0, len(Label)))]
        for start in range(0, len(crops), _BATCH_SIZE):
            logits.append(self._classifier.compute_logits(crops[start : start + _BATCH_SIZE]))
        return np.asarray(softmax(np.concatenate(logits), axis=1))


@dataclass(frozen=True, eq=False)
class CachedFaces:
    """Faces, and the predictions that have been made on them."""

    faces: FaceCrops
    _probabilities: dict[str, FloatArray] = field(default_factory=dict, init=False)

    def predict_probabilities(self, model: Model) -> FloatArray:
        """Return the (n, 3) class probabilities of `model`."""
        if model.digest not in self._probabilities:
            self._probabilities[model.digest] = model.predict_probabilities(self.faces.crops)
        return self._probabilities[model.digest]
