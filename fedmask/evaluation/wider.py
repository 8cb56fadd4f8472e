"""WIDER FACE's official average precision, on its easy, medium and hard subsets."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedmask.common.arrays import BoolArray, FloatArray, IntArray
from fedmask.common.errors import DataError
from fedmask.evaluation.classification import count_scores_at_least
from fedmask.vision.boxes import compute_iou_matrix
from fedmask.vision.detections import Detections

SUBSET_NAMES = ("easy", "medium", "hard")

_MIN_MATCH_IOU = 0.5
_SCORE_THRESHOLDS = 1 - np.arange(1, 1001) / 1000
_INCLUSIVE_OFFSET = np.array([0, 0, 1, 1])  # The protocol counts a box's last row and column.
_MATLAB_TABLES = ("file_list", "face_bbx_list", "gt_list")


class WiderFaces(NamedTuple):
    """All (n, 4) boxes of one image, and the indices of those that are in the subset."""

    xyxy: FloatArray
    subset_indices: IntArray


type WiderSubset = dict[str, WiderFaces]
"""One subset's ground truth, by the stem of each image's file name."""


def read_wider_subsets(paths: Iterable[Path]) -> dict[str, WiderSubset]:
    """Read the official `wider_SUBSET_val.mat` files that are among `paths`, by subset name."""
    paths_by_name = {path.name: path for path in paths}
    return {
        name: read_wider_subset(path)
        for name in SUBSET_NAMES
        if (path := paths_by_name.get(f"wider_{name}_val.mat"))
    }


def read_wider_subset(path: Path) -> WiderSubset:
    """Read one subset's MATLAB file."""
    from scipy.io import loadmat  # noqa: PLC0415 - slow to import, and no other dataset needs it

    try:
        tables = loadmat(path)
        # Each table has a cell for each event, which has a cell for each image.
        columns = [np.concatenate(tables[key][:, 0])[:, 0] for key in _MATLAB_TABLES]
        subset = {}
        for stem, xywh, one_based_indices in zip(*columns, strict=True):
            xyxy = xywh.astype(float).reshape(-1, 2, 2).cumsum(1).reshape(-1, 4)
            subset[str(stem[0])] = WiderFaces(xyxy, one_based_indices.ravel().astype(int) - 1)
    except Exception as error:  # noqa: BLE001 - SciPy's errors for damaged files have no base class
        raise DataError(f"{path}: not WIDER's ground truth ({error})", "copy it again") from None
    return subset


def compute_wider_ap(
    subset: WiderSubset, detections_by_stem: Mapping[str, Detections]
) -> float | None:
    """Return the AP on the images in `detections_by_stem`, or None if they have no subset face.

    Each image's detections must be sorted by falling score.
    """
    face_count = sum(len(subset[stem].subset_indices) for stem in detections_by_stem)
    if not face_count:
        return None
    all_scores = np.concatenate([detections.score for detections in detections_by_stem.values()])
    if not len(all_scores):
        return 0.0
    min_score = all_scores.min()
    score_range = np.ptp(all_scores) or 1

    counted_scores = [np.empty(0)]
    true_positive_scores = [np.empty(0)]
    for stem, detections in detections_by_stem.items():
        if len(subset[stem].xyxy):
            is_counted, true_positive_indices = _match_detections(detections, subset[stem])
            normalized_scores = (detections.score - min_score) / score_range
            counted_scores.append(normalized_scores[is_counted])
            true_positive_scores.append(normalized_scores[true_positive_indices])

    detection_counts = count_scores_at_least(np.concatenate(counted_scores), _SCORE_THRESHOLDS)
    true_positives = count_scores_at_least(np.concatenate(true_positive_scores), _SCORE_THRESHOLDS)
    precision = true_positives / detection_counts.clip(1)
    interpolated_precision = np.maximum.accumulate(precision[::-1])[::-1]
    recall = true_positives / face_count
    return float(np.diff(recall, prepend=0) @ interpolated_precision)


def _match_detections(detections: Detections, faces: WiderFaces) -> tuple[BoolArray, IntArray]:
    """Return which detections count, and the index of each subset face's first detection.

    A detection of a face outside the subset is neither a true nor a false positive.
    """
    iou = compute_iou_matrix(detections.xyxy + _INCLUSIVE_OFFSET, faces.xyxy + _INCLUSIVE_OFFSET)
    nearest_faces = iou.argmax(1)
    is_matched = iou.max(1) >= _MIN_MATCH_IOU
    is_in_subset = np.isin(nearest_faces, faces.subset_indices)
    match_indices = np.flatnonzero(is_matched & is_in_subset)
    _, first_matches = np.unique(nearest_faces[match_indices], return_index=True)
    return ~is_matched | is_in_subset, match_indices[first_matches]
