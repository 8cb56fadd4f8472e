"""Matching one frame's detections to the tracks that are in view."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from fedmask.common.arrays import FloatArray
from fedmask_client.cameras.tracking.appearance import (
    MASK_BAND,
    combine_torso_bands,
    compute_band_distances,
)
from fedmask_client.cameras.tracking.motion import compute_face_sides
from fedmask_client.cameras.tracking.track import Track

# Lengths are in face sides.
_POSITION_STD = 0.2  # in addition to the motion model's
_LOG_SIDE_STD = 0.15
_LOG_SIDE_STD_PER_SECOND = 0.2
_MAX_WEAK_DISTANCE = 0.6
_MASK_COST_PER_DISTANCE = 0.2
_TORSO_COST_PER_DISTANCE = 0.1
_MAX_MASK_COST = 3.5
_MAX_TORSO_COST = 2.5
_MAX_DOUBTFUL_APPEARANCE_COST = 4.0  # after a missed frame, or for a weak detection
_MAX_COST = 10.0


def select_best_pairs(gains: FloatArray) -> list[tuple[int, int]]:
    """Return the one-to-one (row, column) pairs with positive `gains` that have the highest sum."""
    rows, columns = linear_sum_assignment(gains.clip(0), maximize=True)
    pairs = zip(rows.tolist(), columns.tolist(), strict=True)
    return [pair for pair in pairs if gains[pair] > 0]


def associate_detections(
    tracks: Sequence[Track], xyxy: FloatArray, appearance: FloatArray, now: float, *, is_weak: bool
) -> list[tuple[int, int]]:
    """Return (track index, detection index) pairs, by the likelihood of position, size and color.

    If `is_weak`, the detections have low scores, and must be close to the prediction. A doubtful
    match is rejected, since linking can join the two parts later with more evidence.
    """
    if not tracks or not len(xyxy):
        return []
    motions = [track.motion for track in tracks]
    predicted_xy = np.array([motion.predict_center(now) for motion in motions])
    track_sides = np.array([[motion.side] for motion in motions])
    elapsed_seconds = np.array([[min(now - motion.last_time, 1)] for motion in motions])
    variances = np.array([[motion.predict_variance(now)] for motion in motions]) + _POSITION_STD**2

    offsets = (xyxy[:, :2] + xyxy[:, 2:]) / 2 - predicted_xy[:, None]
    squared_distances = (offsets**2).sum(-1) / track_sides**2
    log_side_ratios = np.log(compute_face_sides(xyxy) / track_sides)
    log_side_stds = _LOG_SIDE_STD + _LOG_SIDE_STD_PER_SECOND * elapsed_seconds
    appearance_costs = _compute_appearance_costs(tracks, appearance)
    costs = (
        squared_distances / (2 * variances)
        + np.log(variances / _POSITION_STD**2)
        + (log_side_ratios / log_side_stds) ** 2 / 2
        + appearance_costs
    )
    is_doubtful = np.array([[is_weak or track.miss_count > 0] for track in tracks])
    costs[is_doubtful & (appearance_costs > _MAX_DOUBTFUL_APPEARANCE_COST)] = _MAX_COST
    if is_weak:
        costs[squared_distances > _MAX_WEAK_DISTANCE**2] = _MAX_COST
    return select_best_pairs(_MAX_COST - costs)


def _compute_appearance_costs(tracks: Sequence[Track], appearance: FloatArray) -> FloatArray:
    averages = np.array([track.appearance.average for track in tracks])
    distances = compute_band_distances(averages, appearance)
    mask_costs = np.minimum(_MASK_COST_PER_DISTANCE * distances[..., MASK_BAND], _MAX_MASK_COST)
    torso_costs = np.minimum(
        _TORSO_COST_PER_DISTANCE * combine_torso_bands(distances), _MAX_TORSO_COST
    )
    return np.asarray(np.fmax(mask_costs, 0) + np.fmax(torso_costs, 0))  # NaN costs nothing.
