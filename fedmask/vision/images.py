"""Reading, writing and resizing images, as upright 8-bit BGR."""

import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

import cv2
from PIL import ExifTags, Image, UnidentifiedImageError

from fedmask.common.arrays import ImageArray
from fedmask.common.errors import DataError
from fedmask.common.filesystem import write_atomic
from fedmask.vision.image_colors import convert_to_srgb
from fedmask.vision.rotation import IDENTITY_MATRIX, Matrix, transform_image

WRITABLE_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff"}
IMAGE_SUFFIXES = WRITABLE_SUFFIXES | {".jfif", ".jpe", ".heic", ".heif", ".hif", ".avif", ".jp2"}
MAX_PIXELS = 120_000_000
MAX_IMAGE_BYTES = 2**30  # `MAX_PIXELS` take less as uncompressed 16-bit RGBA.

_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "JPEG2000", "PPM")
_MATRICES_BY_ORIENTATION: dict[int, Matrix] = {
    1: IDENTITY_MATRIX,
    2: ((-1, 0), (0, 1)),
    3: ((-1, 0), (0, -1)),
    4: ((1, 0), (0, -1)),
    5: ((0, 1), (1, 0)),
    6: ((0, -1), (1, 0)),
    7: ((0, -1), (-1, 0)),
    8: ((0, 1), (-1, 0)),
}
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
_BOX_HEADER = struct.Struct(">I4sQ")  # ISO/IEC 14496-12

warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # MAX_PIXELS is the limit.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")  # Damaged metadata.
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


@dataclass(frozen=True)
class ImageHeader:
    """An image's width and height as stored, and its EXIF orientation from 1 to 8."""

    stored_wh: tuple[int, int]
    orientation: int

    @property
    def size_wh(self) -> tuple[int, int]:
        """The width and height after the EXIF orientation is applied."""
        if self.orientation in _TRANSPOSED_ORIENTATIONS:
            return self.stored_wh[::-1]
        return self.stored_wh


def is_image_path(path: Path) -> bool:
    """Return whether `path` has the suffix of a supported image format."""
    return path.suffix.lower() in IMAGE_SUFFIXES


def read_image_header(path: Path) -> ImageHeader:
    """Read the size and orientation of what `read_image` returns, without decoding."""
    with open_image(path) as image:
        orientation = _get_orientation(image)
        if image.format == "TIFF" and orientation in _TRANSPOSED_ORIENTATIONS:
            return ImageHeader(image.size[::-1], orientation)
        return ImageHeader(image.size, orientation)


def read_image(path: Path) -> ImageArray:
    """Decode an image as a viewer shows it, as (height, width, 3) BGR in sRGB."""
    with open_image(path) as image:
        # Pillow orients a TIFF itself, in its `size` too.
        orientation = 1 if image.format == "TIFF" else _get_orientation(image)
        bgr = convert_to_srgb(image, path)
    return transform_image(bgr, _MATRICES_BY_ORIENTATION[orientation])


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Open an image of any supported format, whatever its suffix, and enforce the size limits.

    Raises:
        DataError: It is no image or too large, or decoding fails inside the block.
    """
    if path.stat().st_size > MAX_IMAGE_BYTES:
        raise DataError(
            f"{path}: larger than {MAX_IMAGE_BYTES >> 30} GiB", "replace it, or scale it down"
        )
    if not path.is_file():  # Opening a named pipe would block.
        raise DataError(f"{path}: not a regular file", "pass an image file")
    cause = "not an image, or damaged"
    with path.open("rb") as file:
        try:
            with _identify_image(file) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                cause = "the image is damaged or truncated"
                yield image
        except Image.DecompressionBombError:
            raise DataError(
                f"{path}: over {MAX_PIXELS // 10**6} megapixels", "scale it down"
            ) from None
        except Exception:  # noqa: BLE001 - Pillow's plugins raise many types for damaged files
            raise DataError(f"{path}: {cause}", "replace it") from None


def _identify_image(file: BinaryIO) -> Image.Image:
    with suppress(UnidentifiedImageError):
        return Image.open(file, formats=_PILLOW_FORMATS)
    # libheif composes the tiles, and applies the rotation, mirroring and crop of the container.
    from pillow_heif import HeifImageFile  # noqa: PLC0415 - loads libheif

    file.seek(0)
    image = HeifImageFile(file)  # type: ignore[no-untyped-call]
    _check_box_lengths(file)
    return image


def _check_box_lengths(file: BinaryIO) -> None:
    """Raise `EOFError` for a truncated HEIF file, whose missing tiles libheif would leave blank."""
    file_size = file.seek(0, os.SEEK_END)
    offset = 0
    while offset + _BOX_HEADER.size <= file_size:
        file.seek(offset)
        size, box_type, large_size = _BOX_HEADER.unpack(file.read(_BOX_HEADER.size))
        offset += large_size if size == 1 else size
        if box_type == b"mdat" and offset > file_size:
            raise EOFError
        if box_type == b"mdat" or size == 0 or (size == 1 and not large_size):
            return


def _get_orientation(image: Image.Image) -> int:
    """Return the orientation from EXIF or else XMP; 1 if it is missing, invalid or damaged."""
    with suppress(Exception):
        # PNG's own getexif decodes every pixel in search of a trailing chunk.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
        if orientation in _MATRICES_BY_ORIENTATION:
            return int(orientation)
    return 1


def write_image(path: Path, bgr: ImageArray) -> None:
    """Write `bgr` atomically, in the format of `path`'s suffix."""
    write_atomic(path, cv2.imencode(path.suffix, bgr)[1].tobytes())


def resize_image(bgr: ImageArray, size_wh: tuple[int, int]) -> ImageArray:
    """Resize without aliasing, by halving and one bilinear step, which are OpenCV's fast paths."""
    width, height = size_wh
    while bgr.shape[1] > 2 * width and bgr.shape[0] > 2 * height:
        half_wh = ((bgr.shape[1] + 1) // 2, (bgr.shape[0] + 1) // 2)
        bgr = cast("ImageArray", cv2.resize(bgr, half_wh))
    return cast("ImageArray", cv2.resize(bgr, size_wh))
