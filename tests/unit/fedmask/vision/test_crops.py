import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fedmask.vision.crops import decode_crop, encode_crop, extract_crops, get_full_crop_box

NOISE = np.random.default_rng(0).integers(1, 256, (96, 96, 3), np.uint8)


def test_precropped_image_is_extracted_whole():
    np.testing.assert_array_equal(extract_crops(NOISE, get_full_crop_box((96, 96)), 96)[0], NOISE)


@given(st.integers(-30, 110), st.integers(-30, 110))
def test_crop_is_black_outside_the_image(x, y):
    box = np.array([[x, y, x + 20, y + 10]], np.float32)
    padded = np.pad(NOISE, ((60, 60), (60, 60), (0, 0)))
    np.testing.assert_array_equal(
        extract_crops(NOISE, box, 26)[0], padded[y + 52 : y + 78, x + 57 : x + 83]
    )


def test_encoding_is_lossless():
    np.testing.assert_array_equal(decode_crop(encode_crop(NOISE)), NOISE)
