import numpy as np
import pytest

from fedmask.vision.rotation import ROTATIONS, rotate_boxes, rotate_image


@pytest.mark.parametrize("degrees", ROTATIONS)
def test_boxes_follow_the_clockwise_rotation_of_their_pixels(degrees):
    image = np.zeros((20, 30), np.uint8)
    image[2:7, 3:11] = 1
    rotated = rotate_image(image, degrees)
    np.testing.assert_array_equal(rotated, np.rot90(image, -degrees // 90))
    rows, columns = rotated.nonzero()
    expected = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert rotate_boxes(np.array([[3.0, 2, 11, 7]]), (30, 20), degrees).tolist() == [expected]
