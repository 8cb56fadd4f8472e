import numpy as np
import pytest

from fedmask.inference.windows import Window, create_windows, locate_in_windows
from fedmask.vision.boxes import expand_boxes
from tests.helpers.square_detector import SquareNetwork, draw_squares


@pytest.mark.parametrize("alignment", [8, 32])
@pytest.mark.parametrize("seed", range(5))
def test_each_face_is_located_once_in_image_coordinates(seed, alignment):
    rng = np.random.default_rng(seed)
    cells = rng.choice(15, 10, replace=False)
    top_left = np.stack([cells % 5, cells // 5], 1) * 120 + rng.integers(10, 50, (10, 2))
    xyxy = np.hstack([top_left, top_left + rng.integers(36, 60, (10, 1))]).astype(float)
    windows = create_windows(expand_boxes(xyxy, 0.6), rng.choice([1, 0.7, 0.5], 10), (640, 360))
    network = SquareNetwork(alignment)

    faces = locate_in_windows(network, draw_squares(xyxy), windows, 0.2)

    assert len(faces) == len(xyxy)
    assert abs(faces.xyxy[:, None] - xyxy).max(-1).min(0).max() <= 2
    centers = faces.xyxy.reshape(-1, 2, 2).mean(1)
    np.testing.assert_allclose(faces.landmarks[:, 0], centers, atol=2)
    assert network.call_count == 1


def test_face_is_dropped_at_a_window_edge_but_not_at_an_image_edge():
    bgr = draw_squares([[0, 20, 30, 50], [80, 20, 120, 60]])
    faces = locate_in_windows(SquareNetwork(), bgr, [Window(0, 0, 104, 104, 1)], 0.2)
    assert faces.xyxy.round().tolist() == [[0, 20, 30, 50]]


def test_empty_windows_need_no_call():
    network = SquareNetwork()
    windows = create_windows(np.array([[700.0, 0, 800, 50], [9, 9, 10, 10]]), 1, (640, 360))
    assert len(locate_in_windows(network, draw_squares([]), windows, 0.2)) == 0
    assert network.call_count == 0


def test_windows_merge_only_if_that_saves_pixels():
    xyxy = np.array([[0.0, 0, 50, 50], [20, 0, 70, 50], [60, 40, 110, 90], [0, 0, 50, 50]])
    assert create_windows(xyxy, np.array([1, 1, 1, 0.5]), (100, 100)) == [
        Window(0, 0, 70, 50, 1),
        Window(60, 40, 100, 90, 1),
        Window(0, 0, 50, 50, 0.5),
    ]
