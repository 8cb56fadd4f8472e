"""The attacker's model of a release: the gradients of faces that it knows or guesses."""

from typing import Protocol, override

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, interpolate, normalize, softsign

from fedmask.common.arrays import FloatArray, ImageArray
from fedmask.data.face_crops import FaceCrops
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.models.config import SrnetConfig
from fedmask.models.factory import restore_network
from fedmask.models.serialization import ModelFile
from fedmask.training.acceleration import accelerate_network
from fedmask.vision.images import resize_image
from fedmask_client.privacy.adapter_gradients import AdapterNetwork
from fedmask_simulation.audit.observers import list_parameter_names

_CPU = torch.device("cpu")
_BATCH_SIZE = 16
_MAX_COORDINATE_COUNT = 2**15  # 512 whole gradients of the shipped classifier would take 1.4 GB.


class GradientModel(Protocol):
    """Computes the gradients of faces and of their mirror images, because a site flips at random.

    Attributes:
        coordinates: The part of an observation's gradient that `compute_face_gradients` predicts.
    """

    coordinates: slice

    def compute_face_gradients(self, faces: FaceCrops) -> FloatArray:
        """Return (variants, n, d) gradients. A release contains one variant of each member."""

    def compute_similarity(self, bgr: Tensor, labels: Tensor, release: Tensor) -> Tensor:
        """Return the differentiable cosine of `release` with that of (n, 3, size, size) faces."""


def create_gradient_model(mode: PrivacyMode, model: ModelFile) -> GradientModel:
    """Create the model of the releases of a site that receives `model` in `mode`."""
    assert isinstance(model.config, SrnetConfig)
    if mode is PrivacyMode.DP_ADAPTER:
        return _AdapterGradientModel(model.config, model)
    return _FullGradientModel(model.config, model)


def convert_crops(crops: ImageArray, size: int) -> Tensor:
    """Resize stored crops to a network's (n, 3, size, size) input."""
    resized = np.stack([resize_image(crop, (size, size)) for crop in crops])
    return torch.from_numpy(resized).permute(0, 3, 1, 2).float()


class _AdapterGradientModel(GradientModel):
    def __init__(self, config: SrnetConfig, model: ModelFile) -> None:
        self.coordinates = slice(None)
        self._size = config.size
        self._network = AdapterNetwork(config, model.state, _CPU)

    @override
    def compute_face_gradients(self, faces: FaceCrops) -> FloatArray:
        bgr_batches = convert_crops(faces.crops, self._size).split(_BATCH_SIZE)  # type: ignore[no-untyped-call]
        label_batches = torch.from_numpy(faces.label).split(_BATCH_SIZE)  # type: ignore[no-untyped-call]
        batches = zip(bgr_batches, label_batches, strict=True)
        return torch.cat([self._compute_gradients(*batch) for batch in batches], dim=1).numpy()

    @override
    def compute_similarity(self, bgr: Tensor, labels: Tensor, release: Tensor) -> Tensor:
        gradients = self._compute_gradients(bgr, labels, create_graph=True)
        return _compute_cosine(gradients.sum((0, 1)), release)

    def _compute_gradients(
        self, bgr: Tensor, labels: Tensor, *, create_graph: bool = False
    ) -> Tensor:
        both = _append_flipped(bgr, labels)
        gradients = self._network.compute_face_gradients(*both, create_graph=create_graph)
        return gradients.view(2, len(bgr), -1)


class _FullGradientModel(GradientModel):
    """Adam and Muon remove the scale of each parameter's gradient, and so does this model."""

    def __init__(self, config: SrnetConfig, model: ModelFile) -> None:
        self._size = config.size
        self._network = restore_network(config, model.state).eval()
        accelerate_network(self._network, _CPU)  # for the oneDNN workarounds
        names = list_parameter_names(model.state)
        self._parameters = [self._network.get_parameter(name) for name in names]
        parameter_count = sum(parameter.numel() for parameter in self._parameters)
        # A stride that is a multiple of 3 would select the same position of every 3x3 kernel.
        stride = parameter_count // _MAX_COORDINATE_COUNT + 1
        self.coordinates = slice(None, None, stride if stride % 3 else stride + 1)

    @override
    def compute_face_gradients(self, faces: FaceCrops) -> FloatArray:
        # A site's augmenter resizes without antialiasing, unlike `convert_crops`.
        crops = torch.from_numpy(faces.crops).permute(0, 3, 1, 2).float()
        resized = interpolate(crops, self._size, mode="bilinear")
        pairs = zip(resized, torch.tensor(faces.label), strict=True)
        rows = [
            torch.cat(self._compute_gradients(bgr[None], label[None]))[self.coordinates].double()
            for bgr, label in pairs
        ]
        gradients = torch.stack(rows)[None]  # An update averages over both orientations.
        return normalize(gradients, dim=1).numpy()

    @override
    def compute_similarity(self, bgr: Tensor, labels: Tensor, release: Tensor) -> Tensor:
        gradients = self._compute_gradients(bgr, labels, create_graph=True)
        deltas = release.split([len(gradient) for gradient in gradients])  # type: ignore[no-untyped-call]
        similarities = [
            _compute_cosine(softsign(normalize(gradient, dim=0) * len(gradient) ** 0.5), delta)
            for gradient, delta in zip(gradients, deltas, strict=True)
        ]
        return torch.stack(similarities).mean()

    def _compute_gradients(
        self, bgr: Tensor, labels: Tensor, *, create_graph: bool = False
    ) -> list[Tensor]:
        bgr, labels = _append_flipped(bgr, labels)
        loss = cross_entropy(self._network(bgr), labels)
        gradients = torch.autograd.grad(loss, self._parameters, create_graph=create_graph)
        return [gradient.flatten() for gradient in gradients]


def _compute_cosine(first: Tensor, second: Tensor) -> Tensor:
    return (normalize(first, dim=0) * normalize(second, dim=0)).sum()


def _append_flipped(bgr: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    return torch.cat([bgr, bgr.flip(3)]), labels.repeat(2)
