"""The score of a candidate: its loss with the supernet's weights, on fixed batches."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from fedmask.data.face_crops import FaceCrops
from fedmask.models.config import SrnetConfig
from fedmask.search.supernet import Supernet
from fedmask.training.augmentation.crops import CropAugmenter, resize_batch
from fedmask.training.augmentation.parameters import CropAugmentation
from fedmask.training.config import AugmentationConfig
from fedmask.training.tasks.classification import Classifier
from fedmask.vision.labels import Label

_BATCH_SIZE = 64
_TEACHER_WEIGHT = 0.7


class ValidationSet:
    """At least two `faces`, augmented once, so that all candidates get the same batches.

    With a `teacher`, the targets are a mixture of the labels and of its probabilities, which
    makes the difference between two candidates less noisy.
    """

    @torch.no_grad()
    def __init__(
        self,
        faces: FaceCrops,
        size: int,
        augment: AugmentationConfig,
        teacher: Classifier | None,
        device: torch.device,
    ) -> None:
        rng = np.random.default_rng(0)
        augmenter = CropAugmenter(faces.crops, size, CropAugmentation.from_config(augment), device)
        labels = torch.from_numpy(faces.label).to(device)
        order = torch.from_numpy(rng.permutation(len(faces))).to(device)
        self._batches: list[tuple[Tensor, Tensor]] = []
        for indices in order.tensor_split(max(len(faces) // _BATCH_SIZE, 1)):
            bgr = augmenter.generate_batch(indices, rng)
            targets = one_hot(labels[indices], len(Label)).float()
            if teacher:
                logits = teacher.forward(resize_batch(bgr, teacher.config.size))
                targets = targets.lerp(logits.softmax(1), _TEACHER_WEIGHT)
            self._batches.append((bgr.contiguous(memory_format=torch.channels_last), targets))

    @torch.no_grad()
    def compute_loss(self, supernet: Supernet, architecture: SrnetConfig) -> float:
        """Return the mean cross entropy of `architecture`."""
        supernet.architecture = architecture
        losses = [cross_entropy(supernet(bgr), targets) for bgr, targets in self._batches]
        return torch.stack(losses).mean().item()
