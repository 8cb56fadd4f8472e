"""A cache of a dataset's face crops, which saves repeated simulations the decoding of its images.

An entry's key digests the content of each image, its annotations and the code that crops it, so
no entry is stale. The entries hold faces: only their owner can read them, and they expire.
"""

import hashlib
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import cv2
import numpy as np
import PIL

from fedmask.common.arrays import ImageArray, IntArray
from fedmask.common.cache import compute_source_digest, evict_entries, find_cache_directory
from fedmask.common.filesystem import open_atomic
from fedmask.common.issues import IssueCollector
from fedmask.common.logging import logger
from fedmask.data.annotations import AnnotatedImage
from fedmask.data.crop_groups import get_group_digest
from fedmask.data.face_crops import (
    MIN_TRAINING_SIDE,
    FaceCrops,
    extract_labeled_crops,
    load_face_crops,
)

CACHE_VARIABLE = "FEDMASK_CROP_CACHE"
MIN_CACHED_IMAGES = 200
"""A smaller dataset is decoded in about a second."""
MAX_CACHE_BYTES = 4 * 2**30
MAX_UNUSED_SECONDS = 7 * 86_400

_MIN_FREE_BYTES = 2**30
_ENTRY_SUFFIX = ".crops.npz"
_EXTRACTION_SOURCE_PATTERNS = ("vision/*.py", "data/*crop*.py", "data/decoding.py")


def get_cache_directory() -> Path | None:
    """Return `crops` in `$FEDMASK_CROP_CACHE` or `$XDG_CACHE_HOME/fedmask`, or None for `off`."""
    return find_cache_directory("crops", CACHE_VARIABLE)


def load_cached_face_crops(
    images: Sequence[AnnotatedImage], issues: IssueCollector, *, min_side: int = MIN_TRAINING_SIDE
) -> FaceCrops:
    """Return `load_face_crops` of the labeled faces of at least `min_side` pixels.

    A site's exported crops are never cached, because erasing them must leave no copy. Neither is
    a dataset with an unreadable image, so that each run reports it.
    """
    path = _find_entry_path(images, min_side)
    if path and (faces := _read_entry(path, images)):
        return faces
    decoded_count = 0

    def extract_crops(image: AnnotatedImage, bgr: ImageArray) -> tuple[ImageArray, IntArray]:
        nonlocal decoded_count
        decoded_count += 1
        return extract_labeled_crops(image, bgr, min_side)

    faces = load_face_crops(images, issues, extract_crops)
    # An image may have changed during the decoding.
    if path and decoded_count == len(images) and path == _find_entry_path(images, min_side):
        try:
            _write_entry(path, faces)
        except OSError as error:
            logger.debug("The crops are not cached: %s", error)
    return faces


def _find_entry_path(images: Sequence[AnnotatedImage], min_side: int) -> Path | None:
    """Delete the expired entries, and return the path for `images`, or None to bypass the cache."""
    directory = get_cache_directory()
    if directory is None:
        return None
    try:
        evict_entries(directory, _ENTRY_SUFFIX, MAX_CACHE_BYTES, MAX_UNUSED_SECONDS)
        if len(images) < MIN_CACHED_IMAGES or any(map(get_group_digest, images)):
            return None
        return directory / f"{_compute_key(images, min_side)}{_ENTRY_SUFFIX}"
    except OSError as error:
        logger.debug("The crop cache is not used: %s", error)
        return None


def _compute_key(images: Sequence[AnnotatedImage], min_side: int) -> str:
    key = hashlib.sha256(f"{min_side} {cv2.__version__} {PIL.__version__}".encode())
    key.update(compute_source_digest(_EXTRACTION_SOURCE_PATTERNS))
    for image in images:
        with image.path.open("rb") as file:
            key.update(hashlib.file_digest(file, "sha256").digest())
        key.update(hashlib.sha256(image.xyxy.tobytes() + image.label.tobytes()).digest())
    return key.hexdigest()


def _read_entry(path: Path, images: Sequence[AnnotatedImage]) -> FaceCrops | None:
    """Return the entry at `path`, or None if it is missing or fails its checksums."""
    try:
        with path.open("rb") as file, np.load(file) as entry:
            crops, label, group = entry["crops"], entry["label"], entry["group"]
    except (OSError, BadZipFile, EOFError, KeyError, ValueError, NotImplementedError):
        return None
    with suppress(OSError):
        os.utime(path)
    # Without exported crops and unreadable images, a group's ID is the index of its image.
    return FaceCrops(crops, label, group, np.array(images, object)[group])


def _write_entry(path: Path, faces: FaceCrops) -> None:
    size_bytes = faces.crops.nbytes + faces.label.nbytes + faces.group.nbytes
    if size_bytes > MAX_CACHE_BYTES:
        return
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    evict_entries(path.parent, _ENTRY_SUFFIX, MAX_CACHE_BYTES - size_bytes, MAX_UNUSED_SECONDS)
    if shutil.disk_usage(path.parent).free >= size_bytes + _MIN_FREE_BYTES:
        with open_atomic(path, private=True) as file:
            np.savez(file, crops=faces.crops, label=faces.label, group=faces.group)
