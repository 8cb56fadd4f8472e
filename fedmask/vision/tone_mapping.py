"""Converting HDR and wide-gamut pixels to 8-bit BT.709, which the models were trained on."""

from functools import lru_cache
from typing import NamedTuple, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from fedmask.common.arrays import FloatArray, ImageArray

# Code points of ITU-T H.273, which video and HEIF files share.
_PQ_TRANSFER = 16
_HLG_TRANSFER = 18
_UNSPECIFIED_PRIMARIES = 2
_BT2020_PRIMARIES = 9
_DISPLAY_P3_PRIMARIES = 12

# From linear RGB to linear BT.709 RGB. ITU-R BT.2407 has the first.
_GAMUT_MATRICES = {
    _BT2020_PRIMARIES: [
        [1.6605, -0.5876, -0.0728],
        [-0.1246, 1.1329, -0.0083],
        [-0.0182, -0.1006, 1.1187],
    ],
    _DISPLAY_P3_PRIMARIES: [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]],
}

# The PQ and HLG constants of ITU-R BT.2100.
_PQ_PEAK_NITS = 10_000
_PQ_M1 = 2610 / 16384
_PQ_M2 = 2523 / 32
_PQ_C1 = 3424 / 4096
_PQ_C2 = 2413 / 128
_PQ_C3 = 2392 / 128
_HLG_PEAK_NITS = 1000
_HLG_SYSTEM_GAMMA = 1.2
_HLG_A = 0.17883277
_HLG_B = 0.28466892
_HLG_C = 0.55991073

_SDR_GAMMA = 2.4  # ITU-R BT.1886
_SDR_WHITE_NITS = 100.0
_HDR_WHITE_NITS = 203.0  # ITU-R BT.2408
_PEAK_QUANTILE = 0.99
_PEAK_SAMPLE_STRIDE = 8
_MIN_PEAK_RATIO = 1.15  # A smaller rise keeps the curve, so that noise does not change it.
_MAX_CODE = 65535


class ColorEncoding(NamedTuple):
    """The H.273 code points of the transfer characteristics and the color primaries."""

    transfer: int
    primaries: int

    @property
    def is_hdr(self) -> bool:
        """Whether the transfer is PQ or HLG."""
        return self.transfer in (_PQ_TRANSFER, _HLG_TRANSFER)

    @property
    def needs_mapping(self) -> bool:
        """Whether the pixels have wrong colors without a `ToneMapper`."""
        return self.is_hdr or self.primaries in _GAMUT_MATRICES


class ToneMapper:
    """Converts one image, or the frames of one video in order.

    White is the peak luminance so far, limited to the range from SDR white to HDR reference white.
    Footage that was converted from SDR thus gets its original colors, with either convention. The
    peak never falls, because changing brightness would flicker and count as motion.
    """

    def __init__(self) -> None:
        self._peak_nits = _SDR_WHITE_NITS

    def convert_to_sdr(self, bgr48: NDArray[np.uint16], encoding: ColorEncoding) -> ImageArray:
        """Convert (height, width, 3) full-range 16-bit BGR to 8-bit BT.709 BGR."""
        primaries = encoding.primaries
        if encoding.is_hdr:
            self._update_peak(bgr48, encoding.transfer)
            if primaries == _UNSPECIFIED_PRIMARIES:
                primaries = _BT2020_PRIMARIES
        linear = cv2.LUT(bgr48, _create_linearization_table(encoding, self._peak_nits))
        if matrix := _GAMUT_MATRICES.get(primaries):
            linear = cv2.transform(linear, np.flip(matrix))  # The flip reorders RGB to BGR.
        return cast("ImageArray", cv2.LUT(linear, _create_gamma_table()))

    def _update_peak(self, bgr48: NDArray[np.uint16], transfer: int) -> None:
        samples = bgr48[::_PEAK_SAMPLE_STRIDE, ::_PEAK_SAMPLE_STRIDE]
        peak_signal = np.quantile(samples, [_PEAK_QUANTILE]) / _MAX_CODE
        peak_nits = _convert_to_nits(peak_signal, transfer).item()
        if peak_nits > _MIN_PEAK_RATIO * self._peak_nits:
            self._peak_nits = peak_nits


@lru_cache(maxsize=4)
def _create_linearization_table(encoding: ColorEncoding, peak_nits: float) -> NDArray[np.uint16]:
    """Map each 16-bit code to linear light, with white at `_MAX_CODE`."""
    signal = np.linspace(0, 1, _MAX_CODE + 1)
    linear: FloatArray
    if not encoding.is_hdr:
        linear = signal**_SDR_GAMMA
    elif peak_nits <= _HDR_WHITE_NITS:
        linear = _convert_to_nits(signal, encoding.transfer) / peak_nits
    else:
        nits = _convert_to_nits(signal, encoding.transfer)
        linear = _compress_highlights(nits, peak_nits) / _HDR_WHITE_NITS
    return np.round(linear.clip(0, 1) * _MAX_CODE).astype(np.uint16)


@lru_cache(maxsize=1)
def _create_gamma_table() -> ImageArray:
    return np.round(255 * np.linspace(0, 1, _MAX_CODE + 1) ** (1 / _SDR_GAMMA)).astype(np.uint8)


def _compress_highlights(nits: FloatArray, peak_nits: float) -> FloatArray:
    """Map `peak_nits` to HDR reference white with the EETF of ITU-R BT.2390, a Hermite spline."""
    peak, white = _encode_pq(np.array([peak_nits, _HDR_WHITE_NITS]))
    signal = np.minimum(_encode_pq(nits) / peak, 1)
    end = white / peak
    knee = 1.5 * end - 0.5
    t = (signal - knee) / (1 - knee)
    spline = (
        (2 * t**3 - 3 * t**2 + 1) * knee
        + (t**3 - 2 * t**2 + t) * (1 - knee)
        + (3 * t**2 - 2 * t**3) * end
    )
    return _convert_to_nits(np.where(signal < knee, signal, spline) * peak, _PQ_TRANSFER)


def _convert_to_nits(signal: FloatArray, transfer: int) -> FloatArray:
    """Apply the PQ or HLG EOTF. HLG's system gamma is applied to each channel, not to luminance."""
    if transfer == _HLG_TRANSFER:
        highlights = (np.exp((signal - _HLG_C) / _HLG_A) + _HLG_B) / 12
        scene_light = np.where(signal <= 0.5, signal**2 / 3, highlights)
        return np.asarray(_HLG_PEAK_NITS * scene_light**_HLG_SYSTEM_GAMMA)
    power = signal ** (1 / _PQ_M2)
    ratio = np.maximum(power - _PQ_C1, 0) / (_PQ_C2 - _PQ_C3 * power)
    return np.asarray(_PQ_PEAK_NITS * ratio ** (1 / _PQ_M1))


def _encode_pq(nits: FloatArray) -> FloatArray:
    power = (nits / _PQ_PEAK_NITS) ** _PQ_M1
    return np.asarray(((_PQ_C1 + _PQ_C2 * power) / (1 + _PQ_C3 * power)) ** _PQ_M2)
