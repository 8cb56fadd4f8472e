"""Zones and blurred previews, checked with the shipped detector."""

import cv2
import numpy as np
import pytest

from fedmask import Label
from fedmask.vision.rotation import rotate_image
from fedmask_client.cameras.pipeline import FramePipeline, create_camera_detector
from fedmask_client.cameras.previews import PreviewFaceFinder, render_preview
from tests.helpers.rtsp import generate_walking_frames
from tests.helpers.site import make_camera_config


@pytest.fixture(scope="module")
def camera_detector():
    return create_camera_detector(make_camera_config(), threads=1)


@pytest.fixture(scope="module")
def bgr():
    return next(generate_walking_frames([Label.no_mask] * 3))


@pytest.mark.parametrize(
    ("zone_right", "expected_count"), [(0.3, 2), (0.49, 1)], ids=["covers_face", "splits_face"]
)
def test_zone_hides_its_pixels_and_the_faces_that_it_touches(
    camera_detector, bgr, zone_right, expected_count
):
    pipeline = FramePipeline(make_camera_config(rotate=0, exclude=[(0, 0, zone_right, 1)]))
    pipeline.process_frame(bgr, 0, camera_detector)
    assert len(pipeline.latest_frame.tracks) == expected_count
    assert not pipeline.latest_frame.bgr[:, : int(640 * zone_right)].any()


@pytest.mark.parametrize("degrees", [0, 90, 180])
def test_face_that_appears_between_scans_is_blurred_in_any_rotation(
    detector, camera_detector, bgr, degrees
):
    pipeline = FramePipeline(make_camera_config())
    delivered = rotate_image(bgr, degrees)
    pipeline.process_frame(np.zeros_like(delivered), 0, camera_detector)
    pipeline.process_frame(delivered, 0.08, camera_detector)
    frame = pipeline.latest_frame
    assert len(frame.tracks) == 0

    def count_faces(blur_xyxy):
        jpeg = np.frombuffer(render_preview(frame, blur_xyxy), np.uint8)
        return len(detector(rotate_image(cv2.imdecode(jpeg, cv2.IMREAD_COLOR), -degrees % 360)))

    assert count_faces(None) == 3
    assert count_faces(PreviewFaceFinder().find_faces(frame, camera_detector)) == 0
