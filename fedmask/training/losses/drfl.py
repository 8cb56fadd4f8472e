"""DRFL's losses. They use masks instead of boolean indexing, so they never wait for the GPU.

Shapes: n samples, p priors, f faces, and c candidate cells for each face.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from fedmask.models.component_config import STRIDES
from fedmask.models.config import DrflConfig
from fedmask.models.heads.drfl import DrflHead, DrflPredictions
from fedmask.training.augmentation.detection_batches import DetectionTargets
from fedmask.training.losses.base import Losses
from fedmask.training.losses.boxes import (
    CONFIDENCE_LOSSES,
    compute_bce_loss,
    compute_box_loss,
    compute_iou,
    compute_quality_focal_loss,
    get_centers,
    get_sizes,
)

_EXCLUDED_COST = 1e6

# Dynamic assignment
_WINDOW_CELLS = 4  # A face's candidates are the nearest 4x4 cells of each level.
_MIN_FACE_CELLS = 1.5  # A level takes faces whose side is between these multiples of its stride.
_MAX_FACE_CELLS = 12
_MAX_POSITIVES_PER_FACE = 10
_DISTANCE_COST_WEIGHT = 0.25
_IOU_COST_WEIGHT = 3
_LIKELY_FACE_SCORE = 0.35
_LANDMARK_UNITS_PER_FACE = 10

# RetinaFace, section 4.2
_POSITIVE_IOU = 0.5
_NEGATIVE_IOU = 0.3
_NEGATIVES_PER_POSITIVE = 3
_MIN_FORCED_MATCH_IOU = 0.1


class DynamicLoss:
    """Assigns each face to the cells that already predict it best (SimOTA; Ge et al. 2021, 2.1).

    The target of a cell's score is the IoU of its box.
    """

    def __init__(self, config: DrflConfig, head: DrflHead, device: torch.device) -> None:
        self._config = config.loss
        self._input_size = config.size
        self._head = head
        self._priors = head.create_priors(config.size, config.size, device)

    def __call__(
        self, raw: Tensor, targets: DetectionTargets, teacher_raw: Tensor | None = None
    ) -> Losses:
        """Return the losses of the head's (n, p, 15) output, distilling `teacher_raw` if given."""
        prior_index, distance_cost = _find_candidate_cells(targets.xyxy, self._input_size)
        row_index = targets.sample_index[:, None] * len(self._priors) + prior_index
        rows = raw.flatten(0, 1).index_select(0, row_index.flatten())
        rows = rows.view(*row_index.shape, raw.shape[-1])
        candidates = self._head.decode(rows, self._priors[prior_index])
        logit = raw[..., 0]

        with torch.no_grad():
            positive_mask, target_score = _assign_cells(
                candidates, targets.xyxy, distance_cost, row_index, logit.numel()
            )
            target_score = target_score.view_as(logit)
            positive_count = positive_mask.sum().clamp(min=1)
            # Where boxes may be missing, a likely face is not penalized as background.
            reference_score = (logit if teacher_raw is None else teacher_raw[..., 0]).sigmoid()
            is_unlikely = reference_score < _LIKELY_FACE_SCORE
            score_mask = targets.is_fully_labeled[:, None] | (target_score > 0) | is_unlikely

        score_loss = CONFIDENCE_LOSSES[self._config.confidence](logit, target_score) * score_mask
        box_loss = compute_box_loss(candidates.xyxy, targets.xyxy[:, None], self._config)
        face_side = get_sizes(targets.xyxy).amax(1).clamp(min=1)
        landmark_unit = face_side[:, None] / _LANDMARK_UNITS_PER_FACE
        landmark_loss = _sum_landmark_loss(
            candidates.landmarks, targets.landmarks[:, None], landmark_unit, positive_mask
        )
        losses = {
            "score": score_loss.sum() / target_score.sum().clamp(min=1),
            "box": self._config.box * ((box_loss * positive_mask).sum() / positive_count),
            "landmarks": self._config.landmarks * (landmark_loss / positive_count),
        }
        if teacher_raw is not None:
            losses |= self._compute_distillation_losses(raw, teacher_raw)
        return losses

    def _compute_distillation_losses(self, raw: Tensor, teacher_raw: Tensor) -> Losses:
        student = self._head.decode(raw, self._priors)
        teacher = self._head.decode(teacher_raw, self._priors)
        teacher_score = teacher.logit.sigmoid()
        weight = teacher_score.square()
        total_weight = weight.sum().clamp(min=1)
        teacher_entropy = compute_bce_loss(teacher.logit, teacher_score)
        divergence = compute_bce_loss(student.logit, teacher_score) - teacher_entropy
        # The quality focal loss squares this factor. Its root keeps small disagreements relevant.
        score_error = (student.logit.sigmoid() - teacher_score).abs().detach()
        box_loss = compute_box_loss(student.xyxy, teacher.xyxy, self._config)
        return {
            "taught_score": 2 * (divergence * score_error.sqrt()).sum() / total_weight,
            "taught_box": (box_loss * weight).sum() / total_weight,
        }


def _find_candidate_cells(xyxy: Tensor, input_size: int) -> tuple[Tensor, Tensor]:
    """Return the (f, c) indices of the priors around each face, and their distance costs.

    A prior that must not predict the face costs `_EXCLUDED_COST`.
    """
    centers = get_centers(xyxy)
    size_wh = get_sizes(xyxy)
    face_side = size_wh.amax(1)[:, None, None]
    window = torch.arange(_WINDOW_CELLS, device=xyxy.device)
    indices = []
    costs = []
    level_start = 0
    for stride in STRIDES:
        grid_size = input_size // stride
        cell_xy = (centers / stride).round()[..., None] - _WINDOW_CELLS // 2 + window  # (f, 2, 4)
        distance_xy = (cell_xy + 0.5 - centers[..., None] / stride).abs()
        max_distance_xy = (size_wh[..., None] / 2 / stride).clamp(min=1)
        is_near = (cell_xy >= 0) & (cell_xy < grid_size) & (distance_xy <= max_distance_xy)
        is_usable = is_near[:, 1, :, None] & is_near[:, 0, None, :]
        if stride != STRIDES[0]:
            is_usable &= face_side >= _MIN_FACE_CELLS * stride
        if stride != STRIDES[-1]:
            is_usable &= face_side <= _MAX_FACE_CELLS * stride
        distance = torch.hypot(distance_xy[:, 1, :, None], distance_xy[:, 0, None, :])
        cost = torch.where(is_usable, _DISTANCE_COST_WEIGHT * distance.square(), _EXCLUDED_COST)
        costs.append(cost.flatten(1))
        column, row = cell_xy.clamp(0, grid_size - 1).long().unbind(1)
        indices.append((level_start + row[:, :, None] * grid_size + column[:, None, :]).flatten(1))
        level_start += grid_size**2
    return torch.cat(indices, 1), torch.cat(costs, 1)


def _assign_cells(
    candidates: DrflPredictions,
    xyxy: Tensor,
    distance_cost: Tensor,
    row_index: Tensor,
    row_count: int,
) -> tuple[Tensor, Tensor]:
    """Return the (f, c) mask of positive candidates, and the (n * p,) target of every score."""
    iou = compute_iou(candidates.xyxy, xyxy[:, None])
    iou = torch.where(distance_cost < _EXCLUDED_COST, iou, 0)
    score_cost = compute_quality_focal_loss(candidates.logit, iou)
    cost = distance_cost + score_cost - _IOU_COST_WEIGHT * (iou + 1e-4).log()

    # A face takes its k cheapest candidates, where k is the sum of its best IoUs.
    k = iou.topk(_MAX_POSITIVES_PER_FACE, 1).values.sum(1, keepdim=True).long().clamp(min=1)
    max_cost = cost.topk(_MAX_POSITIVES_PER_FACE, 1, largest=False).values.gather(1, k - 1)
    cost = torch.where(cost <= max_cost, cost, _EXCLUDED_COST)

    # A cell that several faces take goes to the face with the lowest cost.
    min_cell_cost = cost.new_full((row_count,), _EXCLUDED_COST)
    min_cell_cost.scatter_reduce_(0, row_index.flatten(), cost.flatten(), "amin")
    positive_mask = (cost < _EXCLUDED_COST / 2) & (cost == min_cell_cost[row_index])

    target_score = torch.zeros_like(min_cell_cost)
    target_score.scatter_reduce_(0, row_index.flatten(), (iou * positive_mask).flatten(), "amax")
    return positive_mask, target_score


class _AnchorMatches(NamedTuple):
    """For each of (n, p) anchors, the best IoU with a face, and that face's annotation."""

    iou: Tensor
    xyxy: Tensor
    landmarks: Tensor


class RetinaFaceLoss:
    """The DRFL paper's equation 1, with anchors matched by IoU and hard negative mining.

    The paper's two-class softmax is equivalent to the sigmoid of one logit.
    """

    def __init__(self, config: DrflConfig, head: DrflHead, device: torch.device) -> None:
        self._config = config.loss
        self._head = head
        self._priors = head.create_priors(config.size, config.size, device)
        self._centers = self._priors[:, :2]
        self._sides = self._priors[:, 2:]
        self._anchors = torch.cat(
            [self._centers - self._sides / 2, self._centers + self._sides / 2], 1
        )
        center_variance, self._size_variance = config.head.variances
        self._offset_unit = self._sides * center_variance

    def __call__(self, raw: Tensor, targets: DetectionTargets) -> Losses:
        """Return the losses of the head's (n, p, 15) output."""
        logit = raw[..., 0]
        with torch.no_grad():
            matches = self._match_anchors(targets, len(raw))
            positive_mask = matches.iou > _POSITIVE_IOU
            positive_count = positive_mask.sum().clamp(min=1)
            negative_mask = _mine_hard_negatives(logit, matches.iou < _NEGATIVE_IOU, positive_mask)
            target_offsets = self._encode_boxes(matches.xyxy)

        score_loss = compute_bce_loss(logit, positive_mask.float())
        box_loss = smooth_l1_loss(raw[..., 1:5], target_offsets, reduction="none").sum(-1)
        landmarks = self._head.decode(raw, self._priors).landmarks
        landmark_loss = _sum_landmark_loss(
            landmarks, matches.landmarks, self._offset_unit[:, 0], positive_mask
        )
        return {
            "score": (score_loss * (positive_mask | negative_mask)).sum() / positive_count,
            "box": self._config.box * ((box_loss * positive_mask).sum() / positive_count),
            "landmarks": self._config.landmarks * (landmark_loss / positive_count),
        }

    def _match_anchors(self, targets: DetectionTargets, sample_count: int) -> _AnchorMatches:
        # One extra face, which overlaps nothing, keeps the indices valid in a batch without faces.
        sample_index = _append_zero_row(targets.sample_index)
        xyxy = _append_zero_row(targets.xyxy)
        landmarks = _append_zero_row(targets.landmarks)
        iou = compute_iou(xyxy[:, None], self._anchors)  # (f + 1, p)
        # Adding 1 makes each face's best anchor positive, even if it is below `_POSITIVE_IOU`.
        face_iou, best_anchor = iou.max(1, keepdim=True)
        forced_iou = torch.where(face_iou > _MIN_FORCED_MATCH_IOU, face_iou + 1, face_iou)
        iou.scatter_(1, best_anchor, forced_iou)

        scatter_index = sample_index[:, None].expand_as(iou)
        anchor_iou = iou.new_zeros(sample_count, len(self._anchors))
        anchor_iou.scatter_reduce_(0, scatter_index, iou, "amax")
        all_faces = torch.arange(len(iou), device=iou.device)[:, None]
        best_faces = torch.where(iou == anchor_iou[sample_index], all_faces, 0)
        face_index = torch.zeros_like(anchor_iou, dtype=torch.long)
        face_index.scatter_reduce_(0, scatter_index, best_faces, "amax")
        return _AnchorMatches(anchor_iou, xyxy[face_index], landmarks[face_index])

    def _encode_boxes(self, xyxy: Tensor) -> Tensor:
        """Convert (n, p, 4) boxes to the offsets that `DrflHead.decode` maps back to them."""
        center_offsets = (get_centers(xyxy) - self._centers) / self._offset_unit
        log_sizes = (get_sizes(xyxy).clamp(min=1) / self._sides).log() / self._size_variance
        return torch.cat([center_offsets, log_sizes], -1)


def _mine_hard_negatives(logit: Tensor, is_background: Tensor, positive_mask: Tensor) -> Tensor:
    """Return the (n, p) mask of each sample's background anchors with the highest scores."""
    background_logit = logit.masked_fill(~is_background, -_EXCLUDED_COST)
    rank = background_logit.argsort(1, descending=True).argsort(1)
    negative_count = _NEGATIVES_PER_POSITIVE * positive_mask.sum(1, keepdim=True).clamp(min=1)
    return is_background & (rank < negative_count)


def _append_zero_row(tensor: Tensor) -> Tensor:
    return torch.cat([tensor, tensor.new_zeros(1, *tensor.shape[1:])])


def _sum_landmark_loss(
    predicted: Tensor, target: Tensor, unit: Tensor, positive_mask: Tensor
) -> Tensor:
    """Sum the smooth L1 loss, in multiples of `unit`, over positives with known landmarks."""
    error = (predicted - target.nan_to_num()) / unit[..., None, None]
    loss = smooth_l1_loss(error, torch.zeros_like(error), reduction="none").sum((-1, -2))
    has_landmarks = target[..., 0, 0].isfinite()
    return (loss * (positive_mask & has_landmarks)).sum()
