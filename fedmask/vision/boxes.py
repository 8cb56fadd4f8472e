"""Box geometry. `xyxy` is an (n, 4) array of left, top, right and bottom, in pixels."""

import numpy as np

from fedmask.common.arrays import FloatArray, IntArray

SAME_FACE_IOU = 0.2
"""Two boxes that overlap this much, in one frame or in successive ones, show one face."""


def get_box_sizes(xyxy: FloatArray) -> FloatArray:
    """Return the (n, 2) widths and heights."""
    return np.asarray(xyxy[:, 2:] - xyxy[:, :2])


def get_shorter_sides(xyxy: FloatArray) -> FloatArray:
    """Return the (n,) smaller of each box's width and height."""
    return np.asarray(get_box_sizes(xyxy).min(1))


def get_longer_sides(xyxy: FloatArray) -> FloatArray:
    """Return the (n,) larger of each box's width and height."""
    return np.asarray(get_box_sizes(xyxy).max(1))


def expand_boxes(xyxy: FloatArray, fraction: float) -> FloatArray:
    """Add `fraction` of each box's width and height on every side."""
    margin = fraction * get_box_sizes(xyxy)
    return np.hstack([xyxy[:, :2] - margin, xyxy[:, 2:] + margin])


def compute_intersection_matrix(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the (n, m) areas that (n, 4) and (m, 4) boxes have in common."""
    top_left = np.maximum(first[:, None, :2], second[:, :2])
    bottom_right = np.minimum(first[:, None, 2:], second[:, 2:])
    return np.asarray((bottom_right - top_left).clip(0).prod(-1))


def compute_iou_matrix(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the (n, m) intersection over union of (n, 4) and (m, 4) boxes."""
    intersection = compute_intersection_matrix(first, second)
    first_areas: FloatArray = get_box_sizes(first).prod(-1)
    second_areas: FloatArray = get_box_sizes(second).prod(-1)
    union = first_areas[:, None] + second_areas - intersection
    return np.asarray(intersection / np.maximum(union, 1e-9))


def match_boxes(first: FloatArray, second: FloatArray, min_iou: float) -> tuple[IntArray, IntArray]:
    """Pair boxes one to one, highest IoU first. Return the pairs' indices into both arrays."""
    iou = compute_iou_matrix(first, second)
    rows, columns = np.nonzero(iou >= min_iou)
    order = np.argsort(-iou[rows, columns], kind="stable")
    pairs: dict[int, int] = {}
    matched_columns = set()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in pairs and column not in matched_columns:
            pairs[row] = column
            matched_columns.add(column)
    return np.array(list(pairs), int), np.array(list(pairs.values()), int)
