"""Bounded per-group gradients of the adapter, for DP-SGD (Abadi et al. 2016, algorithm 1).

Plain clipping shrinks only the gradients of misclassified faces, which biases the mask rate.
Here each gradient is normalized (Bu et al. 2023), and then scaled by the face's prediction error.
"""

import math
from collections.abc import Iterator
from typing import cast, override

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from fedmask.common.arrays import FloatArray, StateDict
from fedmask.data.face_crops import FaceCrops
from fedmask.federation.adapter import GradientSum, flatten_adapter, list_adapter_layers
from fedmask.models.config import SrnetConfig
from fedmask.models.factory import restore_network
from fedmask.training.acceleration import accelerate_network
from fedmask.vision.images import resize_image
from fedmask.vision.labels import UNLABELED, Label

_BATCH_SIZE = 16
_FLIP_PROBABILITY = 0.5
_MAX_RESIDUAL_NORM = math.sqrt(2)  # the distance between two probability vectors


class _PerFaceBatchNorm(nn.Module):
    """Frozen batch normalization in which each face has its own copy of the scale and shift.

    One backward pass then gives every face's gradient. `parameters_by_face` is (n, 2 * channels).
    """

    def __init__(self, layer: nn.BatchNorm2d) -> None:
        super().__init__()
        self.parameter_count = 2 * layer.num_features
        self.parameters_by_face = torch.empty(0)
        self._mean = cast("Tensor", layer.running_mean)
        self._inverse_std = (cast("Tensor", layer.running_var) + layer.eps).rsqrt()

    @override
    def forward(self, x: Tensor) -> Tensor:
        scale, shift = self.parameters_by_face.chunk(2, 1)
        factor = scale * self._inverse_std
        offset = shift - factor * self._mean
        return torch.addcmul(offset[..., None, None], x, factor[..., None, None])


class AdapterNetwork:
    """A classifier that computes each face's gradient with respect to the adapter.

    Raises:
        StateMismatchError: `state` does not match `model_config`.
    """

    def __init__(self, model_config: SrnetConfig, state: StateDict, device: torch.device) -> None:
        self._network = restore_network(model_config, state).eval().requires_grad_(False)
        accelerate_network(self._network, device)  # for the memory layout and oneDNN workarounds
        self._layers = []
        for name in list_adapter_layers(state):
            layer = _PerFaceBatchNorm(cast("nn.BatchNorm2d", self._network.get_submodule(name)))
            self._network.set_submodule(name, layer)
            self._layers.append(layer)
        self._adapter = torch.from_numpy(flatten_adapter(state)).float().to(device)

    def compute_face_gradients(
        self, bgr: Tensor, labels: Tensor, *, create_graph: bool = False
    ) -> Tensor:
        """Return the (n, d) gradients of (n, 3, size, size) faces, in float64.

        Each has the direction of the cross entropy's gradient, and the face's prediction error,
        from 0 to 1, as its L2 norm. It may not be finite.
        """
        adapters = self._adapter.repeat(len(bgr), 1).requires_grad_()
        parts = adapters.split([layer.parameter_count for layer in self._layers], 1)  # type: ignore[no-untyped-call]
        for layer, part in zip(self._layers, parts, strict=True):
            layer.parameters_by_face = part
        logits: Tensor = self._network(bgr)
        loss = cross_entropy(logits, labels, reduction="sum")
        (gradients,) = torch.autograd.grad(loss, adapters, create_graph=create_graph)
        residuals = logits.softmax(1) - one_hot(labels, len(Label))
        errors = residuals.norm(dim=1, keepdim=True) / _MAX_RESIDUAL_NORM
        scaled: Tensor = nn.functional.normalize(gradients.double(), dim=1) * errors
        return scaled if create_graph else scaled.detach()


def compute_gradient_sum(
    model_config: SrnetConfig,
    state: StateDict,
    faces: FaceCrops,
    *,
    max_grad_norm: float,
    device: torch.device,
    rng: np.random.Generator,
) -> GradientSum:
    """Return the exact sum of the groups' clipped gradients, in units of `max_grad_norm`.

    For any `state`, a group changes the gradient by an L2 norm of at most 1 and the count by 1.
    A face whose gradient is not finite contributes 0. An `UNLABELED` face takes as long as any
    other, but contributes neither a gradient nor a count.

    Raises:
        StateMismatchError: `state` does not match `model_config`.
    """
    network = AdapterNetwork(model_config, state, device)
    group_count = faces.count_groups()
    _, group_indices = np.unique(faces.group, return_inverse=True)
    sums = np.zeros((group_count, len(flatten_adapter(state))))
    max_face_norms = np.zeros(group_count)
    batches = _iterate_batches(faces, model_config.size, device, rng)
    gradients = (
        gradient
        for bgr, labels in batches
        for gradient in network.compute_face_gradients(bgr, labels).cpu().numpy()
    )
    # The last batch's padding is not read.
    for index, label, gradient in zip(group_indices, faces.label, gradients, strict=False):
        if label != UNLABELED and np.isfinite(gradient).all():
            sums[index] += gradient
            max_face_norms[index] = max(max_face_norms[index], np.linalg.norm(gradient))
    # Near-duplicate crops then count as one, while an image's hardest face counts in full.
    bounds = np.minimum(max_face_norms, max_grad_norm)
    labeled_count = len(np.unique(faces.group[faces.label != UNLABELED]))
    return GradientSum(_compute_clip_factors(sums, bounds) @ sums / max_grad_norm, labeled_count)


def _iterate_batches(
    faces: FaceCrops, size: int, device: torch.device, rng: np.random.Generator
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the resized faces and their labels in order. Each is flipped independently.

    The last batch is padded. Rounding errors depend on the batch size, so one group could
    otherwise change the gradients of others.
    """
    for start in range(0, len(faces), _BATCH_SIZE):
        batch = faces[np.arange(start, start + _BATCH_SIZE).clip(max=len(faces) - 1)]
        resized = np.stack([resize_image(crop, (size, size)) for crop in batch.crops])
        is_flipped = rng.random(_BATCH_SIZE) < _FLIP_PROBABILITY
        resized[is_flipped] = resized[is_flipped, :, ::-1]
        bgr = torch.from_numpy(resized).to(device).permute(0, 3, 1, 2).float()
        labels = np.where(batch.label == UNLABELED, Label.no_mask, batch.label)
        yield bgr, torch.from_numpy(labels).to(device)


def _compute_clip_factors(vectors: FloatArray, bounds: FloatArray) -> FloatArray:
    """Return the (n,) factors that limit the L2 norms of (n, d) `vectors` to `bounds`."""
    norms = np.linalg.norm(vectors, axis=1)
    factors: FloatArray = np.divide(bounds, norms, out=np.ones_like(norms), where=norms > bounds)
    return factors
