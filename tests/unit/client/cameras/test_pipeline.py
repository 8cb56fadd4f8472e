import math

import numpy as np
import pytest

from fedmask.vision.rotation import ROTATIONS, rotate_image
from fedmask_client.cameras.pipeline import FramePipeline
from tests.helpers.site import make_camera_config
from tests.helpers.square_detector import SquareDetector, draw_squares

FPS = 12


def create_pipeline(**config_changes):
    config = make_camera_config(**{"rotate": 0, **config_changes})
    return FramePipeline(config)


def count_people(pipeline, frames, detector=None):
    detector = detector or SquareDetector()
    results = []
    for index, bgr in enumerate(frames):
        pipeline.process_frame(bgr, index / FPS, detector)
        results += pipeline.finalize_tracks(index / FPS)
    return len(results + pipeline.finalize_tracks(math.inf))


def generate_crossing(tops=(100,), side=30, step=20, size_wh=(640, 360), frame_count=24):
    """Yield one empty frame, and then squares that move from left to right."""
    yield draw_squares([], size_wh)
    for left in range(10, min(size_wh[0] - side, frame_count * step), step):
        yield draw_squares([[left, top, left + side, top + side] for top in tops], size_wh)


@pytest.mark.parametrize(("side", "step"), [(12, 4), (30, 20), (40, 36), (400, 60)])
def test_small_fast_and_large_faces_are_counted_from_a_fraction_of_the_pixels(side, step):
    frames = list(generate_crossing(side=side, step=step, size_wh=(1280, 720), frame_count=14))
    detector = SquareDetector()
    assert count_people(create_pipeline(), frames, detector) == 1
    assert detector.network.pixel_count < len(frames) * 1280 * 720 / 3


def test_overload_does_not_lose_a_small_face_in_a_frame_that_changes_everywhere():
    pipeline = create_pipeline()
    pipeline.scan_interval_factor = 3
    frames = (
        draw_squares([[3 * index, 99, 3 * index + 12, 111]] * (index > 0), (1280, 720))
        - np.uint8(index % 2 * 30)
        for index in range(5 * FPS)
    )
    assert count_people(pipeline, frames) == 1


@pytest.mark.parametrize(("rejected_from", "expected_count"), [(0, 0), (300, 1)])
def test_verification_prevents_a_track_but_never_ends_one(rejected_from, expected_count):
    class RejectingDetector(SquareDetector):
        def verify_faces(self, _bgr, faces, *, is_exempt):
            is_kept = is_exempt | (faces.xyxy[:, 0] < rejected_from)
            kept_masks.append(is_kept)
            return faces[is_kept]

    kept_masks = []
    frames = generate_crossing(step=10, frame_count=50)
    assert count_people(create_pipeline(), frames, RejectingDetector()) == expected_count
    assert np.concatenate(kept_masks).mean() == expected_count


def test_still_frames_are_not_searched():
    detector = SquareDetector()
    count_people(create_pipeline(), [draw_squares([])] * 2 * FPS, detector)
    assert detector.network.pixel_count < 1.1 * 640 * 360


def test_person_who_stops_is_counted_once_and_stays_tracked():
    pipeline = create_pipeline()
    frames = list(generate_crossing(step=10))
    assert count_people(pipeline, frames[:12] + frames[12:13] * 12 * FPS + frames[12:]) == 1


@pytest.mark.parametrize("rotation", ROTATIONS)
@pytest.mark.parametrize(
    ("settings", "expected_count"),
    [
        ({}, 3),
        ({"exclude": [(0, 0, 1, 0.3)]}, 2),
        ({"include": [((0, 0), (1, 0), (1, 0.3), (0, 0.3))]}, 1),
    ],
    ids=["no_zones", "exclude", "include"],
)
def test_zones_are_in_the_delivered_frame(rotation, settings, expected_count):
    pipeline = create_pipeline(rotate=rotation, **settings)
    assert (
        count_people(pipeline, generate_crossing((40, 160, 280), frame_count=8)) == expected_count
    )
    delivered = rotate_image(pipeline.latest_frame.bgr, -rotation % 360)
    assert delivered[:108].any() == ("exclude" not in settings)


def test_track_survives_a_resolution_change():
    frames = list(generate_crossing(step=10))
    enlarged = [bgr.repeat(2, 0).repeat(2, 1) for bgr in frames[12:]]
    assert count_people(create_pipeline(), frames[:12] + enlarged) == 1


@pytest.mark.parametrize(
    ("size_wh", "side", "expected"),
    [((1280, 720), None, 1280), ((3840, 2160), None, 1920), ((1280, 720), 320, 320)],
)
def test_input_side(size_wh, side, expected):
    pipeline = create_pipeline(side=side)
    pipeline.process_frame(draw_squares([], size_wh), 0, SquareDetector())
    assert pipeline.latest_frame.geometry.input_side == expected


@pytest.mark.parametrize("size_wh", [(1, 1), (2, 700), (701, 3), (33, 17)])
def test_degenerate_frame_sizes(size_wh):
    pipeline = create_pipeline(rotate="auto", exclude=[(0, 0, 0.1, 0.1)])
    frames = [draw_squares([], size_wh) - np.uint8(index % 2 * 30) for index in range(4)]
    assert count_people(pipeline, frames) == 0
