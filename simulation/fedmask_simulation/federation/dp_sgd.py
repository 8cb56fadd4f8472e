"""DP-SGD (Abadi et al. 2016, algorithm 1). The unit of privacy is a group: an image or a track."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self, override

import numpy as np
import torch
from opacus import GradSampleModule
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fedmask.common.arrays import IntArray, StateDict
from fedmask.data.face_crops import FaceCrops
from fedmask.models.config import ClassifierConfig
from fedmask.models.factory import restore_network
from fedmask.training.acceleration import accelerate_network
from fedmask.training.augmentation.crops import CropAugmenter
from fedmask.training.augmentation.parameters import CropAugmentation
from fedmask.training.config import AugmentationConfig
from fedmask.training.losses.base import Losses
from fedmask_client.privacy.sampling import UniformSampler, sample_normal

_MAX_MICROBATCH_SIZE = 32  # Each per-sample gradient takes as much memory as the model.


@dataclass(frozen=True, kw_only=True)
class DpSgdParameters:
    """The parameters of the subsampled Gaussian mechanism.

    Attributes:
        noise_multiplier: The noise's standard deviation, in multiples of `max_grad_norm`.
        max_grad_norm: The L2 norm to which each sample's gradient is clipped.
        sample_rate: The probability that a step includes a group.
        steps_per_epoch: The number of steps in an epoch.
        sample_uniform: The source of the noise and of the sampling.
    """

    noise_multiplier: float
    max_grad_norm: float
    sample_rate: float
    steps_per_epoch: int
    sample_uniform: UniformSampler


class _FrozenBatchNorm(nn.BatchNorm2d):
    """Always uses the received running statistics, because batch statistics would mix samples."""

    @override
    def train(self, mode: bool = True) -> Self:
        return super().train(False)


class DpSgdTask:
    """A classification task whose gradient is the noised sum of clipped per-sample gradients.

    It yields a surrogate loss that is linear in the parameters, so the common `Trainer` runs it.
    """

    def __init__(
        self,
        model_config: ClassifierConfig,
        state: StateDict,
        faces: FaceCrops,
        augment: AugmentationConfig,
        device: torch.device,
        *,
        privacy: DpSgdParameters,
    ) -> None:
        self.network = restore_network(model_config, state)
        _freeze_batch_norm(self.network)
        accelerate_network(self.network, device)  # for the device and the oneDNN workarounds
        # Opacus silently computes wrong gradients from channels-last activations.
        self.network.to(memory_format=torch.contiguous_format)
        self._per_sample_network = GradSampleModule(self.network.train(), loss_reduction="sum")
        self._trainable_parameters = [
            parameter for parameter in self.network.parameters() if parameter.requires_grad
        ]
        # Photometric augmentation is sampled for a whole batch, so samples would affect each other.
        augmentation = replace(CropAugmentation.from_config(augment), photometric_probability=0)
        self._augmenter = CropAugmenter(faces.crops, model_config.size, augmentation, device)
        self._faces = faces
        self._device = device
        self._privacy = privacy

    def __len__(self) -> int:
        return len(self._faces)

    def iterate_losses(self, batch_size: int, rng: np.random.Generator) -> Iterator[Losses]:
        """Yield the surrogate loss `private` of each step. `batch_size` is the expected size."""
        privacy = self._privacy
        noise_std = privacy.noise_multiplier * privacy.max_grad_norm
        for _ in range(privacy.steps_per_epoch):
            indices = sample_one_face_per_group(
                self._faces.group,
                sample_rate=privacy.sample_rate,
                sample_uniform=privacy.sample_uniform,
            )
            gradient_sum = self.sum_clipped_gradients(indices, rng)
            noise = sample_normal(len(gradient_sum), privacy.sample_uniform)
            gradient_sum += noise_std * torch.from_numpy(noise).to(gradient_sum)
            values = torch.cat([parameter.flatten() for parameter in self._trainable_parameters])
            yield {"private": values @ (gradient_sum / batch_size)}

    def sum_clipped_gradients(self, indices: IntArray, rng: np.random.Generator) -> Tensor:
        """Return the flat sum of the gradients of the faces at `indices`, each clipped."""
        parameter_count = sum(parameter.numel() for parameter in self._trainable_parameters)
        gradient_sum = torch.zeros(parameter_count, device=self._device)
        for start in range(0, len(indices), _MAX_MICROBATCH_SIZE):
            microbatch = indices[start : start + _MAX_MICROBATCH_SIZE]
            gradients = self._compute_per_sample_gradients(microbatch, rng)
            clip_factors = (self._privacy.max_grad_norm / gradients.norm(dim=1)).clamp(max=1)
            gradient_sum += clip_factors @ gradients
        return gradient_sum

    def _compute_per_sample_gradients(self, indices: IntArray, rng: np.random.Generator) -> Tensor:
        """Return (len(indices), parameter_count) gradients, with 0 for NaN and infinity."""
        device_indices = torch.from_numpy(indices).to(self._device)
        bgr = self._augmenter.generate_batch(device_indices, rng).contiguous()
        labels = torch.from_numpy(self._faces.label[indices]).to(self._device)
        with warnings.catch_warnings(action="ignore"):  # about the first layer's backward hook
            loss = cross_entropy(self._per_sample_network(bgr), labels, reduction="sum")
            loss.backward()  # type: ignore[no-untyped-call]
        per_parameter = [
            parameter.grad_sample.flatten(1)  # type: ignore[attr-defined]
            for parameter in self._trainable_parameters
        ]
        gradients = torch.cat(per_parameter, dim=1).nan_to_num_(nan=0, posinf=0, neginf=0)
        # No unclipped gradient may reach the optimizer.
        self._per_sample_network.zero_grad(set_to_none=True)
        return gradients


def sample_one_face_per_group(
    groups: IntArray, *, sample_rate: float, sample_uniform: UniformSampler
) -> IntArray:
    """Include each group with probability `sample_rate`, and return one random index from each.

    `groups` is the (n,) group of each face.
    """
    shuffled = np.argsort(sample_uniform(len(groups)))
    _, first_positions = np.unique(groups[shuffled], return_index=True)
    indices = shuffled[first_positions]
    return indices[sample_uniform(len(indices)) < sample_rate]


def _freeze_batch_norm(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.requires_grad_(False)
            layer.__class__ = _FrozenBatchNorm
