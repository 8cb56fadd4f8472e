"""One face that fills the image gives one box, at any `side`."""

import pytest

from fedmask import MaskDetector
from fedmask.data.sample import read_portrait
from fedmask.vision.boxes import get_longer_sides
from fedmask.vision.images import resize_image


@pytest.mark.parametrize("side", [None, 32, 200, 320, 640, 1920])
def test_close_up_has_one_box(side):
    close_up = resize_image(read_portrait()[92:343, 162:363], (900, 1100))
    faces = MaskDetector(side=side, threads=1)(close_up)
    assert len(faces) == 1
    assert get_longer_sides(faces.xyxy) > 800
