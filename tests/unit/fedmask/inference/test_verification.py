import numpy as np
import pytest

from fedmask.inference.verification import compute_uncertain_mask, rescore_faces
from fedmask.vision.detections import Detections


def make_faces(scores, sides=40):
    xyxy = np.zeros((len(scores), 4), np.float32)
    xyxy[:, 2:] = np.reshape(sides, (-1, 1))
    return Detections.from_boxes(xyxy, score=np.float32(scores))


def test_confident_low_and_tiny_boxes_are_not_verified():
    faces = make_faces([0.95, 0.5, 0.5, 0.1], sides=[40, 40, 8, 40])
    assert compute_uncertain_mask(faces).tolist() == [False, True, False, False]


@pytest.mark.parametrize("seed", range(20))
def test_rescoring_sorts_never_raises_a_score_and_keeps_accepted_faces(seed):
    rng = np.random.default_rng(seed)
    faces = make_faces(rng.uniform(0.3, 1, seed), sides=np.arange(seed))
    is_verified = rng.random(seed) < 0.7
    face_probabilities = rng.random(seed) ** 2
    result = rescore_faces(faces, is_verified, face_probabilities[is_verified], min_score=0.3)

    indices = result.xyxy[:, 2].astype(int)
    assert (np.diff(result.score) <= 0).all()
    assert (result.score >= 0.3).all()
    assert (result.score <= faces.score[indices]).all()
    is_accepted = ~is_verified | (face_probabilities >= 0.5)
    assert set(faces.score[is_accepted]) <= set(result.score)
    assert not (is_verified & (face_probabilities < 0.01))[indices].any()
