import numpy as np

from fedmask.vision.boxes import compute_iou_matrix, expand_boxes, match_boxes


def test_iou_of_overlapping_disjoint_and_empty_boxes():
    others = np.array([[5, 0, 15, 10], [20, 20, 30, 30], [3, 3, 3, 3]], float)
    iou = compute_iou_matrix(np.array([[0, 0, 10, 10]], float), others)
    np.testing.assert_allclose(iou, [[1 / 3, 0, 0]])


def test_expansion_is_relative_to_each_side():
    assert expand_boxes(np.array([[0.0, 0, 10, 20]]), 0.5).tolist() == [[-5, -10, 15, 30]]


def test_matching_is_one_to_one_by_highest_iou():
    predicted = np.array([[0, 0, 10, 12], [0, 0, 10, 10], [50, 50, 60, 60]], float)
    targets = np.array([[90, 90, 99, 99], [0, 0, 10, 10]], float)
    assert [indices.tolist() for indices in match_boxes(predicted, targets, 0.3)] == [[1], [1]]
