import numpy as np
import pytest

from fedmask import Detections
from fedmask.vision.rotation import ROTATIONS, rotate_image
from fedmask_client.cameras.pipeline import FramePipeline
from tests.helpers.site import make_camera_config
from tests.helpers.square_detector import SquareDetector, draw_squares

FPS = 4


class OrientedDetector(SquareDetector):
    """Scores a square highly only if its red half is on top."""

    def locate_in_windows(self, bgr, windows):
        faces = super().locate_in_windows(bgr, windows)
        left, top, right, bottom = (faces.xyxy + np.array([5, 5, -5, -5])).astype(int).T
        is_upright = (bgr[top, left, 1] == 0) & (bgr[top, right, 1] == 0)
        is_upright &= bgr[bottom, left, 1] > 0
        return Detections.from_boxes(faces.xyxy, score=np.where(is_upright, 0.85, 0.5))


def draw_face(left, top, degrees=0):
    bgr = draw_squares([], (320, 180))
    face = np.full((30, 30, 3), 255, np.uint8)
    face[:15, :, 1] = 0
    bgr[top : top + 30, left : left + 30] = rotate_image(face, degrees)
    return bgr


def generate_walk(degrees, seconds):
    for index in range(seconds * FPS):
        yield rotate_image(draw_face(20 + index * 25 % 250, 70), -degrees % 360)


def get_rotations(frames, **config_changes):
    pipeline = FramePipeline(make_camera_config(side=320, **config_changes))
    detector = OrientedDetector()
    rotations = []
    for index, bgr in enumerate(frames):
        pipeline.process_frame(bgr, index / FPS, detector)
        rotations.append(pipeline.latest_frame.geometry.rotation)
    return rotations


@pytest.mark.parametrize("degrees", ROTATIONS)
def test_one_walking_person_shows_the_rotation_within_a_second(degrees):
    assert set(get_rotations(generate_walk(degrees, 2))[FPS:]) == {degrees}


def test_explicit_rotation_is_kept():
    assert set(get_rotations(generate_walk(90, 2), rotate=0)) == {0}


def test_people_lying_in_beds_do_not_turn_the_camera():
    frames = (
        np.hstack([draw_face(100 + index % 3 * 4, 70, degrees=90)[:, :160]] * 2)
        for index in range(10 * FPS)
    )
    assert set(get_rotations(frames)) == {0}


def test_camera_that_is_turned_later_is_followed():
    rotations = get_rotations([*generate_walk(0, 1), *generate_walk(180, 18)])
    assert set(rotations[:FPS]) == {0}
    assert rotations[-1] == 180
