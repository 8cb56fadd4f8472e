"""Augmented batches for detection models."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedmask.common.errors import DataError
from fedmask.common.issues import IssueCollector
from fedmask.data.annotations import AnnotatedImage
from fedmask.training.acceleration import copy_to_device
from fedmask.training.augmentation.degradations import degrade_images
from fedmask.training.augmentation.mosaic import MosaicLayout, MosaicSampler
from fedmask.training.augmentation.parameters import MosaicAugmentation
from fedmask.training.augmentation.photometric import (
    apply_photometric_params,
    sample_noise,
    sample_photometric_params,
)
from fedmask.training.augmentation.renderers import create_renderer

_MIXUP_ALPHA = 1.5  # FMD-Yolo's value for both parameters of the beta distribution


class DetectionTargets(NamedTuple):
    """The f faces of a batch of n samples.

    Attributes:
        sample_index: (f,) the sample that shows each face.
        xyxy: (f, 4) boxes.
        landmarks: (f, 5, 2), NaN if unknown.
        label: (f,) classes.
        mixup_weight: (f,) the weight of each face's image in its sample; 1 without mixup.
        is_fully_labeled: (n,) whether every face in the sample has a box.
    """

    sample_index: Tensor
    xyxy: Tensor
    landmarks: Tensor
    label: Tensor
    mixup_weight: Tensor
    is_fully_labeled: Tensor


class DetectionBatchGenerator:
    """Generates batches of `size` by `size` samples. Unreadable images are added to `issues`."""

    def __init__(
        self,
        images: Sequence[AnnotatedImage],
        size: int,
        augmentation: MosaicAugmentation,
        device: torch.device,
        issues: IssueCollector,
        *,
        compile: bool = False,
    ) -> None:
        self._size = size
        self._augmentation = augmentation
        self._device = device
        self._renderer = create_renderer(images, size, device, issues, compile=compile)
        if not any(len(image.xyxy) for image in self._renderer.images):
            raise DataError("the data has no readable image with a face")
        self._sampler = MosaicSampler(self._renderer.images, size, augmentation)
        self._apply_photometric_params = apply_photometric_params
        if compile:
            self._apply_photometric_params = torch.compile(apply_photometric_params, dynamic=False)

    @property
    def image_count(self) -> int:
        """The number of readable images."""
        return len(self._renderer.images)

    def generate_batch(
        self, batch_size: int, rng: np.random.Generator
    ) -> tuple[Tensor, DetectionTargets]:
        """Return (batch_size, 3, size, size) float32 BGR samples from 0 to 255, and their faces."""
        layout = self._sampler.sample_layout(batch_size, rng)
        bgr = self._renderer.render_layout(layout).to(self._device)
        bgr = self._augment_pixels(bgr, rng).float()
        if self._augmentation.degradation_probability:
            degrade_images(bgr, self._augmentation.degradation_probability, rng)
        targets = self._create_targets(layout)
        if self._augmentation.mixup_probability:
            blend_weights = rng.beta(_MIXUP_ALPHA, _MIXUP_ALPHA, batch_size)
            blend_weights[rng.random(batch_size) >= self._augmentation.mixup_probability] = 0
            return apply_mixup(bgr, targets, copy_to_device(blend_weights, self._device))
        return bgr, targets

    def _augment_pixels(self, bgr: Tensor, rng: np.random.Generator) -> Tensor:
        augmentation = self._augmentation
        if augmentation.distortion_probability:
            from fedmask.training.augmentation import distortions  # noqa: PLC0415 - slow import

            distortions.distort_images(bgr, augmentation.distortion_probability, rng)
        if not augmentation.photometric_probability:
            return bgr
        params = sample_photometric_params(len(bgr), augmentation.photometric_probability, rng)
        noise = sample_noise(self._size, self._device, rng)
        return self._apply_photometric_params(bgr, copy_to_device(params, self._device), noise)

    def _create_targets(self, layout: MosaicLayout) -> DetectionTargets:
        faces = layout.faces
        return DetectionTargets(
            sample_index=copy_to_device(faces.sample_index, self._device),
            xyxy=copy_to_device(faces.xyxy, self._device),
            landmarks=copy_to_device(faces.landmarks, self._device),
            label=copy_to_device(faces.label, self._device),
            mixup_weight=copy_to_device(np.ones(len(faces.label)), self._device),
            is_fully_labeled=copy_to_device(layout.is_fully_labeled, self._device),
        )


def apply_mixup(
    bgr: Tensor, targets: DetectionTargets, blend_weights: Tensor
) -> tuple[Tensor, DetectionTargets]:
    """Blend the preceding sample into each sample, with its faces (FMD-Yolo, equation 3).

    `blend_weights` is (n,): the weight of the preceding sample, where 0 changes nothing.
    """
    next_sample_index = (targets.sample_index + 1) % len(bgr)
    own_weight = 1 - blend_weights[targets.sample_index]
    mixup_weight = torch.cat([own_weight, blend_weights[next_sample_index]])
    is_visible = mixup_weight > 0
    adds_no_unlabeled_face = targets.is_fully_labeled.roll(1) | (blend_weights == 0)
    mixed_targets = DetectionTargets(
        sample_index=torch.cat([targets.sample_index, next_sample_index])[is_visible],
        xyxy=torch.cat([targets.xyxy, targets.xyxy])[is_visible],
        landmarks=torch.cat([targets.landmarks, targets.landmarks])[is_visible],
        label=torch.cat([targets.label, targets.label])[is_visible],
        mixup_weight=mixup_weight[is_visible],
        is_fully_labeled=targets.is_fully_labeled & adds_no_unlabeled_face,
    )
    return bgr.lerp(bgr.roll(1, 0), blend_weights[:, None, None, None]), mixed_targets
