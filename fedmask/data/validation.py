"""Validating a dataset, and counting its faces by class and size (`fedmask data check`)."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedmask.common.arrays import BoolArray, FloatArray
from fedmask.common.issues import IssueCollector, UnusableDataError
from fedmask.data.annotations import AnnotatedImage, AnnotationFormat
from fedmask.data.class_mapping import ClassMap, UnknownClassError
from fedmask.data.decoding import decode_images
from fedmask.data.loader import Dataset, read_dataset
from fedmask.vision.boxes import get_shorter_sides
from fedmask.vision.labels import UNLABELED, Label, normalize_class_name

SIZE_BANDS = {
    "under 16 px": (0, 16),
    "16-31 px": (16, 32),
    "32-63 px": (32, 64),
    "64 px and over": (64, math.inf),
}
"""Half-open ranges of a face's shorter side, by their keys in reports."""

_LABELS_BY_REPORT_KEY = {**Label.__members__, "unlabelled": UNLABELED}


@dataclass(frozen=True)
class ValidationReport:
    """The contents of a dataset, without the images that cannot be read.

    Attributes:
        face_counts: For each class, the total as "all", and the count in each of `SIZE_BANDS`.
        problems: The message of each warning and error.
    """

    image_count: int
    format_counts: dict[AnnotationFormat, int]
    face_counts: dict[str, dict[str, int]]
    problems: list[str]


def validate_dataset(
    root: Path, issues: IssueCollector, class_map: ClassMap | None = None
) -> ValidationReport:
    """Read the dataset below `root`, decode every image, and add all problems to `issues`.

    Raises:
        UnusableDataError: No image could be read.
    """
    dataset = _read_with_unknown_classes(root, class_map or {}, issues)
    issues.extend(dataset.issues)
    images = [image for image, _ in decode_images(dataset.images, "Checking images", issues)]
    if not images:
        raise UnusableDataError(f"{root}: none of the images could be read", issues=issues)
    return ValidationReport(
        image_count=len(images),
        format_counts=dict(Counter(image.format for image in images)),
        face_counts=_count_faces(images),
        problems=[issue.message for issue in issues],
    )


def compute_size_band_masks(shorter_sides: FloatArray) -> dict[str, BoolArray]:
    """Return, for each of `SIZE_BANDS`, which of the (n,) `shorter_sides` are in it."""
    return {
        name: (min_side <= shorter_sides) & (shorter_sides < max_side)
        for name, (min_side, max_side) in SIZE_BANDS.items()
    }


def _read_with_unknown_classes(root: Path, class_map: ClassMap, issues: IssueCollector) -> Dataset:
    """Read the dataset. Each use of an unknown class is an error, and its faces are unlabeled."""
    try:
        return read_dataset(root, class_map, thorough=True)
    except UnknownClassError as error:
        issues.extend(error.issues)
        extended_map = dict(class_map)
        for name, source_path in error.occurrences:
            remedy = "correct it, or pass --map"
            if source_path.is_dir():
                remedy = f"skip it with --map '{name}=ignore', or map it if it has cropped faces"
            issues.add_error(f"{source_path}: unknown class {name!r}; {remedy}")
            extended_map[normalize_class_name(name)] = UNLABELED
    return read_dataset(root, extended_map, thorough=True)


def _count_faces(images: Sequence[AnnotatedImage]) -> dict[str, dict[str, int]]:
    labels = np.concatenate([image.label for image in images])
    shorter_sides = get_shorter_sides(np.concatenate([image.xyxy for image in images]))
    face_counts = {}
    for key, label in _LABELS_BY_REPORT_KEY.items():
        class_sides = shorter_sides[labels == label]
        band_masks = compute_size_band_masks(class_sides)
        band_counts = {band: int(is_in_band.sum()) for band, is_in_band in band_masks.items()}
        face_counts[key] = {"all": len(class_sides), **band_counts}
    return face_counts
