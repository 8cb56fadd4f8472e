"""The loss of the Faster R-CNN head, which torchvision computes."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from fedmask.models.config import DetectorConfig
from fedmask.training.augmentation.detection_batches import DetectionTargets
from fedmask.training.losses.base import Losses

if TYPE_CHECKING:
    from fedmask.models.heads.rcnn import RcnnHead  # Importing it loads torchvision.


class RcnnLoss:
    """The losses of the region proposal network and of the box classifier."""

    def __init__(self, config: DetectorConfig, head: "RcnnHead", device: torch.device) -> None:
        self._input_size = config.size
        self._head = head

    def __call__(self, feature_maps: list[Tensor], targets: DetectionTargets) -> Losses:
        """Return the losses for the neck's feature maps."""
        return self._head.compute_losses(feature_maps, self._input_size, _group_by_sample(targets))


def _group_by_sample(targets: DetectionTargets) -> list[dict[str, Tensor]]:
    """Convert `targets` to torchvision's form, which has no empty boxes and 0 for background."""
    has_area = (targets.xyxy[:, 2:] > targets.xyxy[:, :2]).all(1)
    annotations = []
    for sample in range(len(targets.is_fully_labeled)):
        is_selected = has_area & (targets.sample_index == sample)
        labels = 1 + targets.label[is_selected]
        annotations.append({"boxes": targets.xyxy[is_selected], "labels": labels})
    return annotations
