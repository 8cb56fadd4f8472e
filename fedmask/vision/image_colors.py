"""Converting an image's pixels, of any depth and color space, to 8-bit sRGB."""

import io
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import cast

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageCms

from fedmask.common.arrays import ImageArray
from fedmask.vision.tone_mapping import ColorEncoding, ToneMapper

_HIGH_DEPTH_MODES = ("I", "F")  # the first letter of Pillow's modes with one deep channel
_UINT8_TO_UINT16 = 257


def convert_to_srgb(image: Image.Image, path: Path) -> ImageArray:
    """Decode `image`, which was opened from `path`, to BGR. Transparent pixels become white."""
    image.load()
    encoding = _read_color_encoding(image, path)
    profile = image.info.get("icc_profile")
    if image.mode.startswith(_HIGH_DEPTH_MODES):
        image = _reduce_depth(image)
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    if isinstance(profile, bytes) and (transform := _create_transform(profile, image.mode)):
        image = transform.apply(image)
    elif image.mode != "RGB":
        image = image.convert("RGB")
    bgr = cast("ImageArray", cv2.cvtColor(np.asarray(image), cv2.COLOR_RGB2BGR))
    if encoding and encoding.needs_mapping and not profile:
        return ToneMapper().convert_to_sdr(bgr.astype(np.uint16) * _UINT8_TO_UINT16, encoding)
    return bgr


def _reduce_depth(image: Image.Image) -> Image.Image:
    """Convert deep gray to 8 bits. Pillow's own conversion clips at 255, and does not scale."""
    values = np.nan_to_num(np.asarray(image, np.float32))
    if image.mode.startswith("I;16"):
        (bit_count,) = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, (16,))
        white = 2**bit_count - 1
    else:  # These modes state no range.
        white = next((limit for limit in (1, 255, 65535) if values.max() <= limit), values.max())
    return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))


@lru_cache(maxsize=8)
def _create_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform to sRGB; None if `profile` is sRGB, damaged or not for `mode`."""
    with suppress(ImageCms.PyCMSError, OSError, ValueError):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if not (source.profile.profile_description or "").startswith("sRGB"):
            target = ImageCms.createProfile("sRGB")
            flags = ImageCms.Flags.NOCACHE  # Threads share the transform.
            return ImageCms.buildTransform(source, target, mode, "RGB", flags=flags)
    return None


def _read_color_encoding(image: Image.Image, path: Path) -> ColorEncoding | None:
    """Return the H.273 code points of a HEIF or AVIF image."""
    if nclx := image.info.get("nclx_profile"):
        return ColorEncoding(nclx["transfer_characteristics"], nclx["color_primaries"])
    if image.format == "AVIF":  # Pillow does not expose them.
        import av  # noqa: PLC0415 - loads FFmpeg

        with suppress(av.FFmpegError, IndexError), av.open(f"file:{path}", format="mov") as file:
            codec = file.streams.video[0].codec_context
            return ColorEncoding(codec.color_trc, codec.color_primaries)
    return None
