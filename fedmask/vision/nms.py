"""Class-agnostic non-maximum suppression and box voting. Results are sorted by falling score."""

from dataclasses import replace

import cv2
import numpy as np

from fedmask.vision.boxes import (
    compute_intersection_matrix,
    compute_iou_matrix,
    get_box_sizes,
    get_longer_sides,
)
from fedmask.vision.detections import Detections

MAX_MATRIX_NMS_BOXES = 4096  # Its time is quadratic in the number of boxes.

_MATRIX_BLOCK_SIZE = 512
_VOTING_BLOCK_SIZE = 32
_MIN_VOTING_IOU = 0.5

_MIN_CONTAINER_SIDE = 96  # pixels
_MIN_CONTAINER_SCORE = 0.45
_MAX_NESTED_SCORE = 0.75  # A clear face in front of a larger one scores higher.
_MIN_NESTED_FRACTION = 0.6  # of the nested box's area


def apply_greedy_nms(candidates: Detections, max_iou: float) -> Detections:
    """Drop each box whose IoU with a kept, higher-scoring box exceeds `max_iou`."""
    xywh = np.hstack([candidates.xyxy[:, :2], get_box_sizes(candidates.xyxy)])
    indices = cv2.dnn.NMSBoxes(xywh, candidates.score, 0, max_iou)  # type: ignore[arg-type]
    return candidates[np.asarray(indices, np.intp)]


def apply_matrix_nms(candidates: Detections, min_score: float) -> Detections:
    """Decay the scores of overlapping boxes, and keep those with at least `min_score`.

    This is the linear form of Wang et al. 2020, equations 3 to 5.
    """
    ranked = candidates[np.argsort(-candidates.score, kind="stable")[:MAX_MATRIX_NMS_BOXES]]
    score = ranked.score.copy()
    max_iou = np.zeros(len(ranked), np.float32)  # of each box with any higher-scoring box
    for start in range(0, len(ranked), _MATRIX_BLOCK_SIZE):
        stop = start + _MATRIX_BLOCK_SIZE
        iou = np.triu(compute_iou_matrix(ranked.xyxy[:stop], ranked.xyxy[start:stop]), 1 - start)
        max_iou[start:stop] = iou.max(0)
        decay = (1 - iou) / (1 - max_iou[:stop, None]).clip(1e-6)
        score[start:stop] *= decay.min(0)
    kept_count = (score >= min_score).sum()
    return replace(ranked, score=score)[np.argsort(-score, kind="stable")[:kept_count]]


def apply_box_voting(kept: Detections, candidates: Detections) -> Detections:
    """Move each kept box to the weighted mean of the candidates that overlap it.

    The weights are the squared scores (after Gidaris and Komodakis 2015).
    """
    voted = kept.xyxy.copy()
    left_to_right = voted[:, 0].argsort()
    # Blocks of horizontal neighbors keep the time for a crowd below quadratic.
    for start in range(0, len(kept), _VOTING_BLOCK_SIZE):
        indices = left_to_right[start : start + _VOTING_BLOCK_SIZE]
        block = kept.xyxy[indices]
        is_near = candidates.xyxy[:, 2] > block[:, 0].min()
        is_near &= candidates.xyxy[:, 0] < block[:, 2].max()
        voters = candidates.xyxy[is_near]
        overlaps = compute_iou_matrix(block, voters) >= _MIN_VOTING_IOU
        weights = overlaps * candidates.score[is_near] ** 2
        total = weights.sum(1, keepdims=True)
        voted[indices] = np.divide(weights @ voters, total, out=block, where=total > 0)
    return replace(kept, xyxy=voted)


def drop_nested_boxes(faces: Detections) -> Detections:
    """Drop each uncertain box that lies mostly inside a large face with a higher score.

    An eye or an ear of a close-up can pass for a face, and its IoU with the whole face is low.
    """
    is_container = get_longer_sides(faces.xyxy) >= _MIN_CONTAINER_SIDE
    is_container &= faces.score >= _MIN_CONTAINER_SCORE
    if not is_container.any():
        return faces
    intersection = compute_intersection_matrix(faces.xyxy[is_container], faces.xyxy)
    is_inside = intersection >= _MIN_NESTED_FRACTION * get_box_sizes(faces.xyxy).prod(1)
    is_inside &= faces.score < faces.score[is_container, None]
    return faces[~is_inside.any(0) | (faces.score > _MAX_NESTED_SCORE)]
