import cv2
import numpy as np
import pytest

from fedmask.vision.rotation import ROTATIONS, rotate_image
from fedmask_client.cameras.zones import ZoneMasks
from tests.helpers.site import make_camera_config


def create_masks(frame_wh, rotation=0, **zones):
    return ZoneMasks(make_camera_config(**zones), frame_wh, rotation)


@pytest.mark.parametrize("rotation", ROTATIONS)
def test_rectangle_is_rounded_outward_before_the_rotation(rotation):
    expected = np.full((10, 20, 3), 255, np.uint8)
    upright = rotate_image(expected.copy(), rotation)
    expected[2:8, 2:10] = 0
    masks = create_masks((20, 10), rotation, exclude=[(0.125, 0.25, 0.5, 0.75)])
    actual = masks.black_out_excluded(upright)
    np.testing.assert_array_equal(actual, rotate_image(expected, rotation))


@pytest.mark.parametrize("seed", range(5))
def test_polygon_hides_every_pixel_that_it_touches_and_no_distant_one(seed):
    vertices = np.random.default_rng(seed).random((5, 2))
    masks = create_masks((60, 40), exclude=[tuple(map(tuple, vertices.tolist()))])
    bgr = masks.black_out_excluded(np.full((40, 60, 3), 255, np.uint8))
    contour = (vertices * (60, 40)).astype(np.float32)
    for y, x in np.ndindex(40, 60):
        distance = cv2.pointPolygonTest(contour, (x + 0.5, y + 0.5), measureDist=True)
        if distance > -0.71:
            assert not bgr[y, x].any()
        elif distance < -4:
            assert bgr[y, x].all()


def test_overlapping_polygons_do_not_cancel():
    triangle = ((0, 0), (1, 0), (0, 1))
    masks = create_masks((40, 40), exclude=[triangle, triangle])
    assert not masks.black_out_excluded(np.full((40, 40, 3), 255, np.uint8))[:15, :15].any()


def test_faces_within_the_margin_of_an_excluded_zone_are_not_counted():
    xyxy = np.array([[left, 0, left + 20, 20] for left in (40, 51, 53)], np.float32)
    masks = create_masks((100, 100), exclude=[(0, 0, 0.5, 0.5)])
    assert masks.are_counted(xyxy).tolist() == [False, False, True]


def test_face_counts_if_its_center_is_included_and_exclusion_wins():
    masks = create_masks((100, 100), include=[((0, 0), (1, 0), (0, 1))], exclude=[(0, 0, 0.1, 0.1)])
    xyxy = np.array([[left, left, left + 20, left + 20] for left in (5, 35, 45)], np.float32)
    assert masks.are_counted(xyxy).tolist() == [False, True, False]


def test_no_zones_keep_all_pixels_and_faces():
    masks = create_masks((20, 10))
    assert masks.black_out_excluded(np.full((10, 20, 3), 255, np.uint8)).all()
    assert masks.are_counted(np.array([[0.0, 0, 5, 5]])).all()
