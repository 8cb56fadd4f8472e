import numpy as np
import pytest

from fedmask.vision.tone_mapping import ColorEncoding, ToneMapper

PQ = ColorEncoding(16, 9)
HLG = ColorEncoding(18, 9)
# ITU-R BT.2087, from linear BT.709 RGB to linear BT.2020 RGB.
TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]])


def encode_nits(nits, encoding):
    if encoding == PQ:
        power = (nits / 10_000) ** 0.1593017578125
        signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    else:
        light = (nits / 1000) ** (1 / 1.2)
        highlights = 0.17883277 * np.log(np.maximum(12 * light, 1) - 0.28466892) + 0.55991073
        signal = np.where(light <= 1 / 12, np.sqrt(3 * light), highlights)
    return np.round(65535 * signal).astype(np.uint16)


@pytest.mark.parametrize("white_nits", [100, 203])
@pytest.mark.parametrize("encoding", [PQ, HLG])
def test_footage_from_sdr_gets_its_original_colors(encoding, white_nits):
    rgb = np.random.default_rng(0).integers(30, 256, (64, 64, 3))
    rgb[:16] = 255
    nits = white_nits * (rgb / 255) ** 2.4 @ TO_BT2020.T
    bgr = ToneMapper().convert_to_sdr(encode_nits(nits[..., ::-1].copy(), encoding), encoding)
    np.testing.assert_allclose(bgr[..., ::-1], rgb, atol=2)


@pytest.mark.parametrize("encoding", [PQ, HLG])
def test_highlights_are_compressed_and_midtones_are_kept(encoding):
    nits = np.array([0, 26, 203, 400, 1000]).repeat(8)[None, :, None].repeat(3, axis=2)
    levels = ToneMapper().convert_to_sdr(encode_nits(nits, encoding), encoding)[0, ::8, 0]
    assert levels[[0, 1, -1]].tolist() == [0, round(255 * (26 / 203) ** (1 / 2.4)), 255]
    assert 220 < levels[2] < levels[3] < 255


def test_brightness_does_not_rise_when_a_highlight_disappears():
    mapper = ToneMapper()
    dim = np.full((16, 16, 3), 30.0)
    bright = dim.copy()
    bright[:8] = 800
    first, second = (mapper.convert_to_sdr(encode_nits(nits, PQ), PQ) for nits in (bright, dim))
    np.testing.assert_array_equal(first[8:], second[8:])
