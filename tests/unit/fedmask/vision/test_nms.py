import numpy as np
import pytest

from fedmask.vision.boxes import compute_iou_matrix
from fedmask.vision.detections import Detections
from fedmask.vision.nms import (
    apply_box_voting,
    apply_greedy_nms,
    apply_matrix_nms,
    drop_nested_boxes,
)


def make_detections(xyxy, score):
    return Detections.from_boxes(np.array(xyxy, np.float32), score=np.array(score, np.float32))


def make_box_chain():
    """Return three boxes whose neighbors have IoU 1/3. Scores fall from left to right."""
    return make_detections([[2, 0, 4, 1], [0, 0, 2, 1], [1, 0, 3, 1]], [0.7, 0.9, 0.8])


@pytest.mark.parametrize(("max_iou", "expected_left_edges"), [(0.3, [0, 2]), (0.4, [0, 1, 2])])
def test_greedy_nms_drops_boxes_that_overlap_a_kept_box(max_iou, expected_left_edges):
    assert apply_greedy_nms(make_box_chain(), max_iou).xyxy[:, 0].tolist() == expected_left_edges


def test_matrix_nms_decay():
    """The rightmost score does not decay, because its only neighbor is itself suppressed."""
    kept = apply_matrix_nms(make_box_chain(), 0)
    assert kept.xyxy[:, 0].tolist() == [0, 2, 1]
    assert kept.score.tolist() == pytest.approx([0.9, 0.7, 0.8 * 2 / 3])


def test_matrix_nms_applies_min_score_to_the_decayed_scores():
    assert apply_matrix_nms(make_box_chain(), 0.6).xyxy[:, 0].tolist() == [0, 2]


@pytest.mark.parametrize("apply_nms", [apply_greedy_nms, apply_matrix_nms])
def test_nms_without_candidates(apply_nms):
    assert apply_nms(make_box_chain()[:0], 0).xyxy.shape == (0, 4)


def test_blockwise_matrix_nms_equals_the_full_matrix():
    corners = np.random.default_rng(0).uniform(1, 40, (1200, 2, 2))
    candidates = make_detections(corners.cumsum(1).reshape(-1, 4), np.linspace(1, 0.1, 1200))
    iou = np.triu(compute_iou_matrix(candidates.xyxy, candidates.xyxy), 1)
    decayed = candidates.score * ((1 - iou) / (1 - iou.max(0)[:, None])).min(0)
    order = np.argsort(-decayed, kind="stable")

    kept = apply_matrix_nms(candidates, 0)

    np.testing.assert_allclose(kept.score, decayed[order], rtol=1e-4)
    np.testing.assert_array_equal(kept.xyxy, candidates.xyxy[order])


def test_box_voting_weights_overlapping_boxes_by_squared_score():
    candidates = make_detections([[0, 0, 10, 10], [2, 0, 12, 10], [6, 0, 16, 10]], [0.8, 0.4, 0.9])
    voted = apply_box_voting(candidates[:1], candidates)
    np.testing.assert_allclose(voted.xyxy, [[0.4, 0, 10.4, 10]], rtol=1e-6)
    assert voted.score == candidates.score[0]


def test_blockwise_box_voting_equals_the_full_matrix():
    rng = np.random.default_rng(0)
    xyxy = rng.uniform(10, 100, (500, 2, 2)).cumsum(1).reshape(-1, 4)
    candidates = Detections.from_boxes(xyxy, score=rng.random(500))
    weights = (compute_iou_matrix(xyxy[:100], xyxy) >= 0.5) * candidates.score**2
    expected = weights @ xyxy / weights.sum(1, keepdims=True)
    np.testing.assert_allclose(apply_box_voting(candidates[:100], candidates).xyxy, expected)


@pytest.mark.parametrize(
    ("outer_side", "inner_left", "scores", "expected_count"),
    [
        pytest.param(400, 10, [0.9, 0.6], 1, id="part of a close-up"),
        pytest.param(400, 10, [0.9, 0.8], 2, id="clear face in front"),
        pytest.param(400, 380, [0.9, 0.6], 2, id="half outside"),
        pytest.param(400, 10, [0.5, 0.6], 2, id="higher score than the outer box"),
        pytest.param(400, 10, [0.3, 0.2], 2, id="uncertain outer box"),
        pytest.param(80, 10, [0.9, 0.6], 2, id="small outer box"),
    ],
)
def test_drop_nested_boxes(outer_side, inner_left, scores, expected_count):
    xyxy = [[0, 0, outer_side, outer_side], [inner_left, 10, inner_left + 40, 50]]
    kept = drop_nested_boxes(make_detections(xyxy, scores))
    assert kept.xyxy.tolist() == xyxy[:expected_count]
