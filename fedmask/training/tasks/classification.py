"""Training a classifier on face crops, optionally with knowledge distillation."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fedmask.common.arrays import BoolArray, FloatArray, ImageArray, IntArray
from fedmask.common.errors import ModelError
from fedmask.data.face_crops import FaceCrops
from fedmask.models.config import ClassifierConfig, SrnetConfig
from fedmask.models.factory import load_network
from fedmask.training.acceleration import accelerate_network, copy_to_device
from fedmask.training.augmentation.crops import CropAugmenter, resize_batch
from fedmask.training.augmentation.parameters import CropAugmentation
from fedmask.training.config import AugmentationConfig
from fedmask.training.losses.base import Losses
from fedmask.training.losses.classification import (
    NON_FACE,
    compute_face_loss,
    compute_partial_label_loss,
)
from fedmask.training.tasks.base import count_batches
from fedmask.vision.images import resize_image
from fedmask.vision.labels import Label

_FACE_LOSS_WEIGHT = 0.5
_DISTILLATION_WEIGHT = 0.7
_DISTILLATION_TEMPERATURE = 2.0
_CPU_INFERENCE_BATCH_SIZE = 16  # Larger batches' activations exceed the cache.
_GPU_INFERENCE_BATCH_SIZE = 256
_MIN_BATCH_SIZE = 2  # Batch normalization needs two examples.


class Classifier:
    """A classification network on its device. `forward` is its mixed-precision forward pass."""

    def __init__(
        self,
        config: ClassifierConfig,
        network: nn.Module,
        device: torch.device,
        *,
        compile: bool = False,
    ) -> None:
        self.config = config
        self.network = network
        self.device = device
        self.is_compiled = compile
        self.forward = accelerate_network(network, device, compile=compile)

    @torch.no_grad()
    def compute_logits(self, crops: ImageArray) -> FloatArray:
        """Return the (n, 3) logits of n stored crops, computed in float32 as in inference."""
        self.network.eval()
        input_wh = (self.config.size, self.config.size)
        logits = [np.empty((0, len(Label)), np.float32)]
        is_cpu = self.device.type == "cpu"
        batch_size = _CPU_INFERENCE_BATCH_SIZE if is_cpu else _GPU_INFERENCE_BATCH_SIZE
        for start in range(0, len(crops), batch_size):
            batch = crops[start : start + batch_size]
            resized = np.stack([resize_image(crop, input_wh) for crop in batch])
            bgr = copy_to_device(resized, self.device).permute(0, 3, 1, 2).float()
            logits.append(self.network(bgr).cpu().numpy())
        return np.concatenate(logits)


def load_teacher(
    path: Path | None, device: torch.device, *, compile: bool = False
) -> Classifier | None:
    """Load the classifier in the model file `path`, or return None if `path` is None."""
    if path is None:
        return None
    config, network = load_network(path)
    if not isinstance(config, ClassifierConfig):
        raise ModelError(f"teacher={path}: the teacher of a classifier must be a classifier")
    return Classifier(config, network, device, compile=compile)


@dataclass(frozen=True, kw_only=True)
class Supervision:
    """How a task uses the labels of its n crops, which may include `UNLABELED` and `NON_FACE`.

    Attributes:
        is_two_class: (n,) whether a crop gets the partial-label loss.
        repeat_counts: (n,) the number of times that a crop occurs in an epoch.
        label_error_rate: The assumed fraction of random labels.
    """

    is_two_class: BoolArray
    repeat_counts: IntArray
    label_error_rate: float


class ClassificationTask:
    """Cross entropy on augmented crops.

    Args:
        student: The classifier to train.
        faces: The labeled crops.
        augment: The augmentation settings.
        teacher: A classifier to distill from.
        max_epoch_size: If there are more faces than this, each epoch uses a random subset.
        supervision: By default, each face occurs once in an epoch, with cross entropy.
    """

    def __init__(
        self,
        student: Classifier,
        faces: FaceCrops,
        augment: AugmentationConfig,
        *,
        teacher: Classifier | None = None,
        max_epoch_size: int | None = None,
        supervision: Supervision | None = None,
    ) -> None:
        self.network = student.network
        self.device = student.device
        self.compute_label_loss: Callable[[Tensor, Tensor], Tensor] = cross_entropy  # replaceable
        self._student = student
        self._teacher = teacher
        self._indices = np.arange(len(faces))
        self._labels = torch.from_numpy(faces.label).to(self.device)
        self._is_two_class = None
        self._label_error_rate = 0.0
        self._has_non_faces = bool((faces.label == NON_FACE).any())
        if supervision is not None:
            self._indices = self._indices.repeat(supervision.repeat_counts)
            self._is_two_class = torch.from_numpy(supervision.is_two_class).to(self.device)
            self._label_error_rate = supervision.label_error_rate
        self._epoch_size = min(max_epoch_size or len(self._indices), len(self._indices))
        largest_input_size = max(student.config.size, teacher.config.size if teacher else 0)
        self._augmenter = CropAugmenter(
            faces.crops, largest_input_size, CropAugmentation.from_config(augment), self.device
        )

    def __len__(self) -> int:
        return self._epoch_size

    def iterate_losses(self, batch_size: int, rng: np.random.Generator) -> Iterator[Losses]:
        """Yield the losses of each shuffled batch: `class`, and `face` and `teacher` if in use."""
        return map(self.compute_losses, self.iterate_batches(batch_size, rng))

    def get_graph_key(self) -> Hashable | None:
        """Return None if a step may run code other than that of SRNets and the built-in losses."""
        classifiers = [self._student, self._teacher] if self._teacher else [self._student]
        is_builtin = self.compute_label_loss is cross_entropy and all(
            isinstance(classifier.config, SrnetConfig) and not classifier.is_compiled
            for classifier in classifiers
        )
        if self.device.type != "cuda" or not is_builtin:
            return None
        layers = [layer for layer in self.network.modules() if isinstance(layer, nn.BatchNorm2d)]
        normalization = tuple((layer.momentum, layer.training) for layer in layers)
        return self._teacher, self._has_non_faces, self._label_error_rate, normalization

    def iterate_batches(
        self, batch_size: int, rng: np.random.Generator
    ) -> Iterator[Sequence[Tensor]]:
        """Yield augmented crops, their labels and, with `Supervision`, their `is_two_class`."""
        batch_count = count_batches(len(self), batch_size)
        # All batches have one size: a short last one would skew batch normalization, and force a
        # recompilation.
        batch_size = min(batch_size, max(len(self), _MIN_BATCH_SIZE))
        batches = np.resize(rng.permutation(self._indices), (batch_count, batch_size))
        for indices in copy_to_device(batches, self.device):
            batch = [self._augmenter.generate_batch(indices, rng), self._labels[indices]]
            if self._is_two_class is not None:
                batch.append(self._is_two_class[indices])
            yield batch

    def compute_losses(self, batch: Sequence[Tensor]) -> Losses:
        """Return the losses of one of `iterate_batches`."""
        bgr, *targets = batch
        logits = self._student.forward(resize_batch(bgr, self._student.config.size))
        losses = self.compute_label_losses(logits, *targets)
        if self._teacher is None:
            return losses
        with torch.no_grad():
            teacher_logits = self._teacher.forward(resize_batch(bgr, self._teacher.config.size))
        # Hinton et al. 2015, section 2
        soft_targets = (teacher_logits / _DISTILLATION_TEMPERATURE).softmax(1)
        distillation_loss = cross_entropy(logits / _DISTILLATION_TEMPERATURE, soft_targets)
        return losses | {
            "class": (1 - _DISTILLATION_WEIGHT) * losses["class"],
            "teacher": _DISTILLATION_WEIGHT * _DISTILLATION_TEMPERATURE**2 * distillation_loss,
        }

    def compute_label_losses(
        self, logits: Tensor, labels: Tensor, is_two_class: Tensor | None = None
    ) -> Losses:
        """Return the losses of a batch's (n, 3) `logits`, without distillation."""
        if is_two_class is None:
            return {"class": self.compute_label_loss(logits, labels)}  # DRFL paper, equation 2
        error_rate = self._label_error_rate
        losses = {"class": compute_partial_label_loss(logits, labels, is_two_class, error_rate)}
        if self._has_non_faces:
            losses["face"] = _FACE_LOSS_WEIGHT * compute_face_loss(logits, labels, error_rate)
        return losses
