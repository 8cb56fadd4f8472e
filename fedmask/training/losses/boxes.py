"""Elementwise box and confidence losses. Boxes are (..., 4) xyxy, and all arguments broadcast."""

import math

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from fedmask.models.component_config import BoxLossConfig

_EPSILON = 1e-6
# The best "alpha" in the AM-NFPN paper's figure 11 can only be gamma of its equation 9. The paper
# gives no beta, so this is smooth L1's.
_NCIOU_GAMMA = 0.3
_NCIOU_BETA = 1.0


def get_centers(xyxy: Tensor) -> Tensor:
    """Return the (..., 2) centers of boxes."""
    return (xyxy[..., :2] + xyxy[..., 2:]) / 2


def get_sizes(xyxy: Tensor) -> Tensor:
    """Return the (..., 2) widths and heights of boxes."""
    return xyxy[..., 2:] - xyxy[..., :2]


def compute_iou(first: Tensor, second: Tensor) -> Tensor:
    """Return the intersection over union of corresponding boxes."""
    intersection = _compute_area(_compute_intersection_sizes(first, second))
    return intersection / _compute_union_area(first, second)


def compute_box_loss(predicted: Tensor, target: Tensor, config: BoxLossConfig) -> Tensor:
    """Return the IoU loss that `config` selects, without the weight `config.box`.

    This is the AM-NFPN paper's equation 11, with 1 - IoU where the paper writes IoU.
    """
    iou = compute_iou(predicted, target)
    loss = 1 - (iou.square() if config.overlap == "squared_iou" else iou)
    enclosing_wh = _compute_enclosing_sizes(predicted, target)
    squared_diagonal = enclosing_wh.square().sum(-1) + _EPSILON
    if config.overlap == "giou":  # Rezatofighi et al. 2019, algorithm 1
        union_area = _compute_union_area(predicted, target)
        loss = loss + 1 - union_area / (_compute_area(enclosing_wh) + _EPSILON)
    if config.overlap in ("diou", "ciou"):  # Zheng et al. 2020, equation 7
        offset = (predicted[..., :2] + predicted[..., 2:] - target[..., :2] - target[..., 2:]) / 2
        loss = loss + offset.square().sum(-1) / squared_diagonal
    if config.overlap == "ciou":  # Equations 3 and 4, with CIoU's pi squared for the paper's pi
        angle_difference = _compute_aspect_angle(target) - _compute_aspect_angle(predicted)
        v = (2 / math.pi * angle_difference).square()
        loss = loss + (v / (1 - iou + v + _EPSILON)).detach() * v
    if config.norm_penalty:
        penalty = _compute_norm_penalty(predicted, target, iou, squared_diagonal)
        loss = loss + config.norm_penalty * penalty
    return loss


def compute_bce_loss(logit: Tensor, target: Tensor) -> Tensor:
    """Return the binary cross entropy."""
    return binary_cross_entropy_with_logits(logit, target, reduction="none")


def compute_quality_focal_loss(logit: Tensor, target: Tensor) -> Tensor:
    """Return the quality focal loss with beta = 2 (Li et al. 2020, equation 2)."""
    return compute_bce_loss(logit, target) * (logit.sigmoid() - target).square()


def compute_mixed_confidence_loss(logit: Tensor, target: Tensor) -> Tensor:
    """Return the cross entropy for positives, and the squared error for negatives.

    This is the AM-NFPN paper's equation 12, with the minus sign that its cross entropy lacks.
    """
    return torch.where(target > 0, compute_bce_loss(logit, target), logit.sigmoid().square())


CONFIDENCE_LOSSES = {
    "bce": compute_bce_loss,
    "focal": compute_quality_focal_loss,
    "mixed": compute_mixed_confidence_loss,
}
"""The loss function for each value of the setting `model.loss.confidence`."""


def _compute_norm_penalty(
    predicted: Tensor, target: Tensor, iou: Tensor, squared_diagonal: Tensor
) -> Tensor:
    """Return NCIoU's penalty (AM-NFPN paper, equations 8 and 9)."""
    squared_intersection_diagonal = _compute_intersection_sizes(predicted, target).square().sum(-1)
    overlap_mask = iou > 0  # Disjoint boxes have no intersection, and so no such diagonal.
    delta = 1 - overlap_mask * squared_intersection_diagonal / squared_diagonal
    linear_term = _NCIOU_GAMMA * (delta - _NCIOU_BETA / 2)
    quadratic_term = (1 - _NCIOU_GAMMA) * delta.square() / (2 * _NCIOU_BETA)
    return linear_term + quadratic_term


def _compute_intersection_sizes(first: Tensor, second: Tensor) -> Tensor:
    """Return the (..., 2) sizes of the intersections; negative along an axis without overlap."""
    return first[..., 2:].minimum(second[..., 2:]) - first[..., :2].maximum(second[..., :2])


def _compute_enclosing_sizes(first: Tensor, second: Tensor) -> Tensor:
    return first[..., 2:].maximum(second[..., 2:]) - first[..., :2].minimum(second[..., :2])


def _compute_union_area(first: Tensor, second: Tensor) -> Tensor:
    area_sum = _compute_area(get_sizes(first)) + _compute_area(get_sizes(second))
    return area_sum - _compute_area(_compute_intersection_sizes(first, second)) + _EPSILON


def _compute_area(size_wh: Tensor) -> Tensor:
    return size_wh[..., 0].clamp(min=0) * size_wh[..., 1].clamp(min=0)


def _compute_aspect_angle(xyxy: Tensor) -> Tensor:
    width, height = get_sizes(xyxy).clamp(min=_EPSILON).unbind(-1)
    return torch.atan2(width, height)
