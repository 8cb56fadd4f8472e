import struct
from fractions import Fraction

import av
import numpy as np
import pytest

from fedmask.vision.rotation import IDENTITY_MATRIX
from fedmask.vision.video_display import FrameConverter, RawFrame
from tests.helpers.clips import draw_quadrants, encode_clip, read_clip


def assert_similar(actual, expected):
    assert actual.shape == expected.shape
    assert np.abs(actual.astype(int) - expected).mean() < 8


def read_first_image(path):
    frames, error = read_clip(path)
    assert error is None
    return frames[0].bgr


def set_aspect_ratio(ratio):
    return lambda stream: setattr(stream.codec_context, "sample_aspect_ratio", ratio)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_each_display_matrix_is_applied_after_the_aspect_ratio(
    tmp_path, quarter_turns, is_mirrored
):
    def configure(stream):
        stream.set_display_rotation(90 * quarter_turns, hflip=is_mirrored)
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    path = encode_clip(tmp_path / "a.mp4", [draw_quadrants(64, 32)], configure=configure)
    expected = np.rot90(draw_quadrants(128, 32), quarter_turns)
    assert_similar(read_first_image(path), np.fliplr(expected) if is_mirrored else expected)


def test_oblique_rotation_keeps_the_whole_frame(tmp_path):
    path = encode_clip(
        tmp_path / "a.mp4",
        [draw_quadrants(64, 64)],
        configure=lambda stream: stream.set_display_rotation(45),
    )
    bgr = read_first_image(path)
    assert bgr.shape == (91, 91, 3)
    np.testing.assert_allclose(bgr[15, 45], [40, 200, 40], atol=8)  # the top right quadrant
    assert not bgr[0, 0].any()


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts", ".h264"])
@pytest.mark.parametrize(
    ("ratio", "size_wh"),
    [(Fraction(3, 2), (96, 32)), (Fraction(1, 2), (64, 64)), (Fraction(100), (64, 32))],
)
def test_pixels_become_square_unless_their_ratio_is_implausible(tmp_path, suffix, ratio, size_wh):
    images = [draw_quadrants()] * 5
    path = encode_clip(tmp_path / f"a{suffix}", images, configure=set_aspect_ratio(ratio))
    assert_similar(read_first_image(path), draw_quadrants(*size_wh))


def test_container_overrides_the_aspect_ratio_of_the_bitstream(tmp_path):
    path = encode_clip(tmp_path / "a.mp4", [draw_quadrants()], configure=set_aspect_ratio(2))
    old_box, new_box = (b"pasp" + struct.pack(">2I", ratio, 1) for ratio in (2, 3))
    path.write_bytes(path.read_bytes().replace(old_box, new_box))
    assert read_first_image(path).shape == (32, 192, 3)


def test_aspect_ratio_may_change_midway(tmp_path):
    square = encode_clip(tmp_path / "a.ts", [draw_quadrants(64, 32)] * 5)
    images = [draw_quadrants(32, 32)] * 5
    anamorphic = encode_clip(tmp_path / "b.ts", images, configure=set_aspect_ratio(2))
    square.write_bytes(square.read_bytes() + anamorphic.read_bytes())
    frames, error = read_clip(square)
    assert error is None
    assert [frame.bgr.shape for frame in frames] == [(32, 64, 3)] * 10


@pytest.mark.parametrize(
    ("crop", "expected"),
    [((16, 0, 0, 32), draw_quadrants()[16:, :32]), ((20, 20, 0, 0), draw_quadrants())],
)
def test_container_crop_is_applied_if_it_leaves_pixels(crop, expected):
    pixels = av.VideoFrame.from_ndarray(draw_quadrants(), "bgr24")
    bgr = FrameConverter(1).convert_to_bgr(RawFrame(pixels, crop, 1, IDENTITY_MATRIX))
    np.testing.assert_array_equal(bgr, expected)


@pytest.mark.parametrize("tag", [9, 2], ids=["bt2020", "unspecified"])
def test_hdr_frame_is_tone_mapped(tag):
    # BT.709's red at a white of 203 nits, as BT.2020 Y'CbCr in PQ.
    pixels = av.VideoFrame(16, 16, "yuv444p10le")
    for plane, code in zip(pixels.planes, (392, 438, 608), strict=True):
        plane.update(np.full(plane.buffer_size // 2, code, "<u2").tobytes())
    pixels.color_trc = 16
    pixels.colorspace = pixels.color_primaries = tag
    bgr = FrameConverter(1).convert_to_bgr(RawFrame(pixels, (0,) * 4, 1, IDENTITY_MATRIX))
    np.testing.assert_allclose(bgr[8, 8], [0, 0, 255], atol=20)
