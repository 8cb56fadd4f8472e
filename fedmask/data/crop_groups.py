"""The file names of exported crops, which record the track or image that each comes from.

The crops of one track are near duplicates. Read as separate images, they would fall on both sides
of a split, and each would get its own privacy budget.
"""

import re

from fedmask.data.annotations import AnnotatedImage, AnnotationFormat

_FILE_STEM = re.compile(r"fedmask-((?:[0-9a-f]{2})+)-\d+")


def format_crop_file_name(group_digest: bytes, crop_id: int) -> str:
    """Return the name of a PNG file that belongs to the group with `group_digest`."""
    return f"fedmask-{group_digest.hex()}-{crop_id}.png"


def get_group_digest(image: AnnotatedImage) -> bytes | None:
    """Return the digest in the name of an exported crop, or None for any other image."""
    match = _FILE_STEM.fullmatch(image.path.stem)
    return bytes.fromhex(match[1]) if match and image.format is AnnotationFormat.CROPS else None
