"""Training a locator or a detector on whole images."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from fedmask.common.errors import DataError, ModelError
from fedmask.common.issues import IssueCollector
from fedmask.data.annotations import AnnotatedImage, AnnotationFormat
from fedmask.models.config import DetectionModelConfig
from fedmask.models.detection_model import DetectionModel
from fedmask.models.family import ModelFamily
from fedmask.training.acceleration import accelerate_network
from fedmask.training.augmentation.detection_batches import (
    DetectionBatchGenerator,
    DetectionTargets,
)
from fedmask.training.augmentation.parameters import MosaicAugmentation
from fedmask.training.config import AugmentationConfig
from fedmask.training.losses.base import Losses
from fedmask.training.losses.drfl import DynamicLoss, RetinaFaceLoss
from fedmask.training.losses.rcnn import RcnnLoss
from fedmask.training.losses.yolo import YoloLoss
from fedmask.training.tasks.base import count_batches
from fedmask.vision.labels import UNLABELED

# Each class is constructed with (config, head, device), and called with (output, targets).
_LOSS_CLASSES: dict[str, Callable[..., Callable[..., Losses]]] = {
    "dynamic": DynamicLoss,
    "retinaface": RetinaFaceLoss,
    "yolo": YoloLoss,
    "rcnn": RcnnLoss,
}


class DetectionTask:
    """The loss that `config` selects, on augmented samples of `images`.

    Args:
        config: The architecture of `network`.
        network: The `DetectionModel` to train.
        images: The training images.
        augment: The augmentation settings.
        device: Where to train.
        issues: Receives the errors of unreadable images, which are skipped.
        teacher: A DRFL to distill from, with the same head as `network`.
        compile: Whether to use `torch.compile`.
    """

    def __init__(
        self,
        config: DetectionModelConfig,
        network: nn.Module,
        images: Sequence[AnnotatedImage],
        augment: AugmentationConfig,
        device: torch.device,
        issues: IssueCollector,
        *,
        teacher: nn.Module | None = None,
        compile: bool = False,
    ) -> None:
        if teacher is not None:
            _check_teacher(config, teacher)
        _check_annotations(config, images)
        self.network = network
        self._forward = accelerate_network(network, device, compile=compile)
        self._teacher_forward = None
        if teacher is not None:
            self._teacher_forward = accelerate_network(teacher, device, compile=compile)
        self.loss_function = _LOSS_CLASSES[_get_loss_kind(config)](config, network.head, device)
        augmentation = MosaicAugmentation.from_config(augment)
        self._batches = DetectionBatchGenerator(
            images, config.size, augmentation, device, issues, compile=compile
        )

    def __len__(self) -> int:
        return self._batches.image_count

    def iterate_losses(self, batch_size: int, rng: np.random.Generator) -> Iterator[Losses]:
        """Yield the losses of one epoch's batches. This seeds torch's global generator."""
        # DropBlock and Faster R-CNN's sampling draw from that generator.
        (seed_rng,) = rng.spawn(1)
        torch.manual_seed(int(seed_rng.integers(2**62)))
        for _ in range(count_batches(len(self), batch_size)):
            bgr, targets = self._batches.generate_batch(batch_size, rng)
            yield self.compute_losses(bgr, targets)

    def compute_losses(self, bgr: Tensor, targets: DetectionTargets) -> Losses:
        """Run the network on (n, 3, size, size) samples, and return its losses."""
        output = self._forward(bgr)
        if self._teacher_forward is None:
            return self.loss_function(output, targets)
        with torch.no_grad():
            teacher_output = self._teacher_forward(bgr)
        return self.loss_function(output, targets, teacher_output)


def _get_loss_kind(config: DetectionModelConfig) -> str:
    """Return the key in `_LOSS_CLASSES`. DRFL selects its loss; a detector's head implies one."""
    return config.loss.kind if config.kind == "drfl" else config.head.kind


def _check_teacher(config: DetectionModelConfig, teacher: nn.Module) -> None:
    has_same_head = isinstance(teacher, DetectionModel) and teacher.config.head == config.head
    if _get_loss_kind(config) != "dynamic" or not has_same_head:
        raise ModelError(
            "a teacher must be a DRFL with the student's head, and needs model.loss.kind=dynamic"
        )


def _check_annotations(config: DetectionModelConfig, images: Sequence[AnnotatedImage]) -> None:
    if any(image.format == AnnotationFormat.CROPS for image in images):
        raise DataError(f"a {config.family} needs boxes, not a directory of crops per class")
    if config.family is ModelFamily.DETECTOR:
        for image in images:
            if (image.label == UNLABELED).any():
                raise DataError(f"{image.path}: a detector needs a mask label on every face")
