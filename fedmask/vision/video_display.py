"""Converting a decoded frame to what a player shows: its crop, shape, orientation and colors."""

import struct
from typing import NamedTuple, cast

import av
import cv2
import numpy as np
from av.video.reformatter import Colorspace, Interpolation, VideoReformatter
from numpy.typing import NDArray

from fedmask.common.arrays import ImageArray
from fedmask.vision.images import MAX_PIXELS
from fedmask.vision.rotation import IDENTITY_MATRIX, Matrix, transform_image
from fedmask.vision.tone_mapping import ColorEncoding, ToneMapper

_MAX_SAMPLE_ASPECT_RATIO = 8  # Beyond it, the header is taken to be wrong.
_UNSPECIFIED_COLORSPACE = 2
_NO_CROP = bytes(16)
# An orientation in an SEI message persists, but FFmpeg attaches it to only one frame.
_CODECS_WITH_SEI = {"h264", "hevc"}


class RawFrame(NamedTuple):
    """A frame in the codec's pixel format, with the metadata that was valid when it was decoded.

    Attributes:
        crop: The pixels to remove at the top, bottom, left and right.
        sample_aspect_ratio: The width of a pixel, divided by its height.
        matrix: The rotation and reflection for display.
    """

    pixels: av.VideoFrame
    crop: tuple[int, ...]
    sample_aspect_ratio: float
    matrix: Matrix


class DisplayMetadataReader:
    """Follows the display metadata of `stream`, which may change at any key frame."""

    def __init__(self, stream: av.VideoStream) -> None:
        self._codec = stream.codec_context
        crop_bytes = self._codec.coded_side_data.get("frame_cropping", _NO_CROP)
        self._crop = struct.unpack_from("<4I", crop_bytes)
        self._sample_aspect_ratio = _parse_aspect_ratio(stream.sample_aspect_ratio)
        # A container that contradicts the bitstream overrides it.
        self._follows_codec = self._sample_aspect_ratio == self._get_codec_aspect_ratio()
        self._matrix = IDENTITY_MATRIX

    def attach_metadata(self, frame: av.VideoFrame) -> RawFrame:
        """Combine the frame that was decoded last with its metadata."""
        # The codec is ahead of the frames that it has delayed for reordering.
        is_current = (frame.width, frame.height) == (self._codec.width, self._codec.height)
        if self._follows_codec and is_current:
            self._sample_aspect_ratio = self._get_codec_aspect_ratio()
        if (side_data := frame.side_data.get("DISPLAYMATRIX")) is not None:
            a, b, _, c, d = struct.unpack_from("=5i", bytes(side_data))
            self._matrix = ((a, c), (b, d))
        elif self._codec.name not in _CODECS_WITH_SEI:
            self._matrix = IDENTITY_MATRIX
        return RawFrame(frame, self._crop, self._sample_aspect_ratio, self._matrix)

    def _get_codec_aspect_ratio(self) -> float:
        return _parse_aspect_ratio(self._codec.sample_aspect_ratio)


def _parse_aspect_ratio(rational: av.AVRational) -> float:
    ratio = float(rational) if rational else 1.0
    return ratio if 1 / _MAX_SAMPLE_ASPECT_RATIO <= ratio <= _MAX_SAMPLE_ASPECT_RATIO else 1.0


class FrameConverter:
    """Converts the frames of one video, with `thread_count` threads; 0 is one for each core."""

    def __init__(self, thread_count: int) -> None:
        self._thread_count = thread_count
        self._reformatter = VideoReformatter()
        self._tone_mapper = ToneMapper()

    def convert_to_bgr(self, frame: RawFrame) -> ImageArray:
        """Return `frame` as 8-bit SDR BGR with square pixels, in its display orientation."""
        bgr = self._convert_colors(frame.pixels)
        top, bottom, left, right = frame.crop
        height, width = bgr.shape[:2]
        if top + bottom < height and left + right < width:
            bgr = bgr[top : height - bottom, left : width - right]
        bgr = _stretch_to_square_pixels(bgr, frame.sample_aspect_ratio)
        return np.ascontiguousarray(transform_image(bgr, frame.matrix))

    def _convert_colors(self, frame: av.VideoFrame) -> ImageArray:
        encoding = ColorEncoding(frame.color_trc, frame.color_primaries)
        if not encoding.needs_mapping:
            bgr = self._reformatter.reformat(frame, format="bgr24", threads=self._thread_count)
            return cast("ImageArray", bgr.to_ndarray())
        is_untagged_hdr = encoding.is_hdr and frame.colorspace == _UNSPECIFIED_COLORSPACE
        bgr48 = self._reformatter.reformat(
            frame,
            format="bgr48le",
            src_colorspace=Colorspace.BT2020 if is_untagged_hdr else None,
            interpolation=Interpolation.BILINEAR,
            threads=self._thread_count,
        )
        pixels = cast("NDArray[np.uint16]", bgr48.to_ndarray())
        return self._tone_mapper.convert_to_sdr(pixels, encoding)


def _stretch_to_square_pixels(bgr: ImageArray, sample_aspect_ratio: float) -> ImageArray:
    """Enlarge one axis, so that no detail is lost, unless that exceeds `MAX_PIXELS`."""
    height, width = bgr.shape[:2]
    size_wh = np.array([width, height]) * np.maximum(
        [sample_aspect_ratio, 1 / sample_aspect_ratio], 1
    )
    size_wh *= min(np.sqrt(MAX_PIXELS / size_wh.prod()), 1)
    display_width, display_height = size_wh.round().clip(1).astype(int).tolist()
    if (display_width, display_height) == (width, height):
        return bgr
    resized = cv2.resize(bgr, (display_width, display_height), interpolation=cv2.INTER_CUBIC)
    return cast("ImageArray", resized)
