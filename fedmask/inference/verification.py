"""Face verification: lowering the score of a located box in which the classifier sees no face.

Only a classifier that was trained with `non_faces` has a face probability. A site's tuning and a
federation do not maintain that output, so their models never verify. The constants are heuristic.
"""

from dataclasses import replace

import numpy as np

from fedmask.common.arrays import BoolArray, FloatArray
from fedmask.vision.boxes import get_shorter_sides
from fedmask.vision.detections import Detections

_MIN_SCORE = 0.25  # Lower boxes are too many to verify, and no default setting reports them.
_MAX_SCORE = 0.8  # Higher boxes are nearly always faces.
_MIN_SIDE = 12  # pixels. A smaller crop has too little detail.
_ACCEPTED_FACE_PROBABILITY = 0.5


def compute_uncertain_mask(faces: Detections) -> BoolArray:
    """Return whether each box needs verification."""
    is_large = get_shorter_sides(faces.xyxy) >= _MIN_SIDE
    return np.asarray(is_large & (faces.score >= _MIN_SCORE) & (faces.score < _MAX_SCORE))


def rescore_faces(
    faces: Detections, is_verified: BoolArray, face_probabilities: FloatArray, min_score: float
) -> Detections:
    """Return the boxes that keep a score of at least `min_score`, by falling score.

    `face_probabilities` has one value for each true element of `is_verified`. Below
    `_ACCEPTED_FACE_PROBABILITY`, it lowers that box's score in proportion. No score rises.
    """
    score = faces.score.copy()
    score[is_verified] *= np.minimum(face_probabilities / _ACCEPTED_FACE_PROBABILITY, 1)
    order = np.argsort(-score, kind="stable")
    is_kept = (score >= min_score) | (score == faces.score)
    return replace(faces, score=score)[order[is_kept[order]]]
