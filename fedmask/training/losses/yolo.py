"""The loss of the YOLO head, as in the AM-NFPN paper and FMD-Yolo."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad

from fedmask.models.component_config import ANCHORS_PER_LEVEL, STRIDES
from fedmask.models.config import DetectorConfig
from fedmask.models.heads.yolo import GRID_SENSITIVITY, YoloHead, YoloOutputs
from fedmask.training.augmentation.detection_batches import DetectionTargets
from fedmask.training.losses.base import Losses
from fedmask.training.losses.boxes import (
    CONFIDENCE_LOSSES,
    compute_bce_loss,
    compute_box_loss,
    compute_iou,
    get_centers,
    get_sizes,
)

_MIN_SHAPE_IOU = 0.5  # Besides its best anchor, a face gets each one with at least this shape IoU.
_IGNORE_IOU = 0.7  # A prediction above this IoU with a face is not background (YOLOv4's value).


class YoloLoss:
    """Each term is a mean over the assigned anchors, weighted by their faces' mixup weights."""

    def __init__(self, config: DetectorConfig, head: YoloHead, device: torch.device) -> None:
        assert config.loss is not None
        self._config = config.loss
        self._input_size = config.size
        self._head = head
        self._priors = head.create_priors(config.size, config.size, device)
        self._anchors = torch.tensor(head.config.anchors, dtype=torch.float32, device=device)
        self._compute_confidence_loss = CONFIDENCE_LOSSES[config.loss.confidence]

    def __call__(self, raw: Tensor, targets: DetectionTargets) -> Losses:
        """Return the losses of the head's (n, priors, columns) output."""
        face_index, prior_index = assign_anchors(targets.xyxy, self._anchors, self._input_size)
        sample_index = targets.sample_index[face_index]
        mixup_weight = targets.mixup_weight[face_index]
        terms = self._compute_positive_losses(
            self._head.split_outputs(raw[sample_index, prior_index]),
            self._priors[prior_index],
            targets.xyxy[face_index],
            targets.label[face_index],
        )
        sums = {name: (term * mixup_weight).sum() for name, term in terms.items()}
        sums["background"] = self._sum_background_loss(raw, targets, sample_index, prior_index)
        total_weight = mixup_weight.sum().clamp(min=1)
        return {name: loss_sum / total_weight for name, loss_sum in sums.items()}

    def _compute_positive_losses(
        self, outputs: YoloOutputs, priors: Tensor, target_xyxy: Tensor, labels: Tensor
    ) -> dict[str, Tensor]:
        """Return each term's (m,) losses for m pairs of an anchor and its face."""
        config = self._config
        predicted_xyxy = self._head.decode_boxes(outputs, priors)
        confidence = outputs.confidence[:, 0]
        terms = {
            "object": self._compute_confidence_loss(confidence, torch.ones_like(confidence)),
            "box": config.box * compute_box_loss(predicted_xyxy, target_xyxy, config),
            # YOLO has a sigmoid for each class. These classes are exclusive, so they use a softmax.
            "class": cross_entropy(outputs.classes, labels, reduction="none"),
        }
        if config.coordinates:
            terms["coordinates"] = self._compute_coordinate_loss(outputs, priors, target_xyxy)
        if self._head.config.iou_aware:
            # FMD-Yolo's equation is missing from the paper. This is Wu et al. 2020, equation 3.
            iou = compute_iou(predicted_xyxy, target_xyxy).detach()
            terms["iou_aware"] = compute_bce_loss(outputs.iou[:, 0], iou)
        return terms

    def _compute_coordinate_loss(
        self, outputs: YoloOutputs, priors: Tensor, target_xyxy: Tensor
    ) -> Tensor:
        """Return YOLOv3's loss on the raw offsets, in which small boxes weigh up to double."""
        cell_origin, stride, anchor_wh = priors[:, :2], priors[:, 2:3], priors[:, 3:]
        size_wh = get_sizes(target_xyxy)
        position_in_cell = (get_centers(target_xyxy) - cell_origin) / stride
        target_center = (position_in_cell - 0.5) / GRID_SENSITIVITY + 0.5
        center_loss = compute_bce_loss(outputs.center, target_center)
        size_loss = (outputs.size - (size_wh / anchor_wh).log()).abs()
        size_weight = 2 - size_wh.prod(1) / self._input_size**2
        return self._config.coordinates * (center_loss + size_loss).sum(1) * size_weight

    def _sum_background_loss(
        self, raw: Tensor, targets: DetectionTargets, sample_index: Tensor, prior_index: Tensor
    ) -> Tensor:
        """Sum the confidence loss of the anchors that are neither assigned nor near a face."""
        outputs = self._head.split_outputs(raw)
        with torch.no_grad():
            weight = torch.full_like(raw[..., 0], self._config.background)
            for sample, predicted_xyxy in enumerate(self._head.decode_boxes(outputs, self._priors)):
                face_xyxy = targets.xyxy[targets.sample_index == sample, None]
                is_near_face = (compute_iou(face_xyxy, predicted_xyxy) > _IGNORE_IOU).any(0)
                weight[sample, is_near_face] = 0
            weight[sample_index, prior_index] = 0
        loss = self._compute_confidence_loss(outputs.confidence[..., 0], torch.zeros_like(weight))
        return (weight * loss).sum()


def assign_anchors(xyxy: Tensor, anchors: Tensor, input_size: int) -> tuple[Tensor, Tensor]:
    """Pair (f, 4) faces with the (9, 2) anchors of similar shape in the cells of their centers.

    Returns:
        Each pair's face index, and its index among the head's priors.
    """
    at_origin = (2, 0)
    shape_iou = compute_iou(pad(get_sizes(xyxy)[:, None], at_origin), pad(anchors, at_origin))
    min_iou = shape_iou.amax(1, keepdim=True).clamp(max=_MIN_SHAPE_IOU)
    face_index, anchor_index = ((shape_iou > 0) & (shape_iou >= min_iou)).nonzero().T

    grid_sizes = input_size // torch.tensor(STRIDES, device=xyxy.device)
    level_starts = grid_sizes.square().cumsum(0) - grid_sizes.square()
    level = anchor_index // ANCHORS_PER_LEVEL
    relative_centers = (get_centers(xyxy)[face_index] / input_size).clamp(0, 1 - 1e-6)
    column, row = (relative_centers * grid_sizes[level, None]).long().T
    cell_index = level_starts[level] + row * grid_sizes[level] + column
    return face_index, cell_index * ANCHORS_PER_LEVEL + anchor_index % ANCHORS_PER_LEVEL
