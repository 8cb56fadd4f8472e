from dataclasses import replace

import cv2
import numpy as np
import pytest

from fedmask import Detections, Label
from fedmask.vision.boxes import compute_iou_matrix
from fedmask.vision.labels import LABEL_COLORS_BGR
from fedmask_client.cameras.pipeline import FramePipeline
from fedmask_client.cameras.previews import PreviewFaceFinder, render_preview
from tests.helpers.site import make_camera_config
from tests.helpers.square_detector import SquareDetector, draw_squares


def analyze_frame(bgr, **config_changes):
    pipeline = FramePipeline(make_camera_config(rotate=0, **config_changes))
    pipeline.process_frame(bgr, 0, SquareDetector())
    return pipeline.latest_frame


def render_and_decode(frame, blur_xyxy):
    return cv2.imdecode(np.frombuffer(render_preview(frame, blur_xyxy), np.uint8), cv2.IMREAD_COLOR)


def test_only_the_boxes_are_blurred_and_the_frame_is_unchanged():
    bgr = np.random.default_rng(0).integers(0, 256, (200, 400, 1), np.uint8).repeat(3, 2)
    frame = replace(analyze_frame(np.zeros_like(bgr)), bgr=bgr.copy())
    face_xyxy = np.array([[50.0, 50, 100, 100], [900, 0, 950, 50]])  # The second is out of view.
    blurred = render_and_decode(frame, face_xyxy)
    assert blurred[50:100, 50:100].std() < 10
    assert blurred[:, 200:].std() > 50
    assert render_and_decode(frame, None)[50:100, 50:100].std() > 50
    np.testing.assert_array_equal(frame.bgr, bgr)


def test_excluded_zone_stays_black_under_a_blurred_box():
    frame = analyze_frame(draw_squares([], (1280, 720)), exclude=[(0, 0, 0.5, 1)])
    assert not render_and_decode(frame, np.array([[500.0, 200, 800, 500]]))[:, :312].any()


def test_preview_is_downscaled_and_shows_classified_tracks():
    tracks = Detections.from_boxes(
        np.array([[100.0, 100, 160, 160], [700, 100, 760, 160]]),
        probabilities=np.array([[0.0, 1, 0], [0, 0, 0]]),
    )
    frame = replace(analyze_frame(np.zeros((720, 1280, 3), np.uint8)), tracks=tracks)
    preview = render_and_decode(frame, None)
    assert preview.shape == (360, 640, 3)
    assert preview[65, 50].tolist() == pytest.approx(LABEL_COLORS_BGR[Label.mask], abs=40)
    assert not preview[:, 320:].any()


@pytest.mark.parametrize("seed", range(2))
def test_every_face_is_found_although_the_pipeline_skips_it(seed):
    """Faces appear between scans, stay still, move slightly, and lie outside the `include` zone."""
    rng = np.random.default_rng(seed)
    pipeline = FramePipeline(make_camera_config(rotate=0, include=[(0, 0, 0.3, 1)]))
    finder = PreviewFaceFinder()
    detector = SquareDetector()
    origins = np.array([[30 + 150 * column, 30 + 170 * row] for row, column in np.ndindex(2, 4)])
    sides = rng.choice([12, 40, 110], (len(origins), 1))
    is_visible = np.zeros(len(origins), bool)
    for index in range(25):
        is_visible ^= rng.random(len(origins)) < 0.1
        origins += rng.integers(-2, 3, origins.shape) * (rng.random(origins.shape) < 0.1)
        xyxy = np.hstack([origins, origins + sides])[is_visible]
        pipeline.process_frame(draw_squares(xyxy), index / 12, detector)
        if rng.random() < 0.5:
            found_xyxy = finder.find_faces(pipeline.latest_frame, detector)
            assert (compute_iou_matrix(xyxy, found_xyxy) > 0.6).any(1).all()


def test_missed_face_is_blurred_at_its_predicted_box():
    frame = analyze_frame(draw_squares([[100, 100, 140, 140]]))
    found_xyxy = PreviewFaceFinder().find_faces(
        replace(frame, bgr=draw_squares([])), SquareDetector()
    )
    assert found_xyxy.tolist() == [[100, 100, 140, 140]]
