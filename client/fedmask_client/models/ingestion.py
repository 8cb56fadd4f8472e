"""`fedmask client add-data`: locating the faces of annotated images, and storing their crops."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, groupby
from typing import Annotated

import numpy as np
from pydantic import Field

from fedmask.common.arrays import ImageArray, IntArray
from fedmask.common.errors import DataError
from fedmask.common.issues import IssueCollector
from fedmask.data.annotations import AnnotatedImage, AnnotationFormat
from fedmask.data.crop_groups import get_group_digest
from fedmask.data.decoding import map_images
from fedmask.data.face_crops import MIN_TRAINING_SIDE, extract_labeled_crops
from fedmask.inference.detector import MaskDetector
from fedmask.vision.boxes import get_shorter_sides, match_boxes
from fedmask.vision.crops import extract_crops
from fedmask.vision.labels import UNLABELED
from fedmask_client.storage.crops import CropStore, LabeledImage

_MIN_SCORE = 0.2  # low, because an annotation confirms each box that is used
_MIN_IOU = 0.3  # low, because datasets draw their boxes differently
_IMAGES_PER_COMMIT = 200
_IMAGES_PER_HEARTBEAT = 20


@dataclass(frozen=True)
class IngestionSummary:
    """How many images were read, how many faces they annotate, and how many of those are stored."""

    image_count: Annotated[int, Field(serialization_alias="pictures")]
    annotated_count: Annotated[int, Field(serialization_alias="annotated")]
    stored_count: Annotated[int, Field(serialization_alias="stored")]


def add_data(
    store: CropStore, images: Sequence[AnnotatedImage], issues: IssueCollector
) -> IngestionSummary:
    """Store the labeled faces of `images`. Adding an image again replaces its crops and labels.

    Raises:
        DataError: No face has a mask label.
    """
    # An image without faces is kept, so that it replaces the crops of an earlier annotation.
    images = [image for image in images if _has_mask_labels(image) or not len(image.label)]
    if not any(_has_mask_labels(image) for image in images):
        raise DataError("the data has no mask labels", "it needs classes such as mask and no_mask")
    images = _select_new_images(store, images, issues)
    detector = MaskDetector(min_score=_MIN_SCORE, threads=1)

    def process_image(image: AnnotatedImage, bgr: ImageArray) -> LabeledImage:
        crops, labels = extract_located_crops(detector, image, bgr)
        return LabeledImage(get_group_digest(image) or store.compute_digest(bgr), crops, labels)

    image_count = 0
    annotated_count = 0
    stored_count = 0
    results = map_images(process_image, images, "Locating faces", issues)
    groups = _merge_exported_groups(_record_progress(store, results))
    for batch in batched(groups, _IMAGES_PER_COMMIT):
        store.add_images(labeled_image for _, labeled_image in batch)
        for group_images, labeled_image in batch:
            image_count += len(group_images)
            annotated_count += sum(len(image.label) for image in group_images)
            stored_count += len(labeled_image.labels)
    store.set_labeling(is_active=False)
    return IngestionSummary(image_count, annotated_count, stored_count)


def extract_located_crops(
    detector: MaskDetector, image: AnnotatedImage, bgr: ImageArray
) -> tuple[ImageArray, IntArray]:
    """Return the crops of the locator's boxes, each with the label of the annotation it matches."""
    if image.format is AnnotationFormat.CROPS:
        return extract_labeled_crops(image, bgr)
    xyxy = detector.locate(bgr).xyxy
    xyxy = xyxy[get_shorter_sides(xyxy) >= MIN_TRAINING_SIDE]
    box_indices, annotation_indices = match_boxes(xyxy, image.xyxy, _MIN_IOU)
    labels = image.label[annotation_indices]
    is_labeled = labels != UNLABELED
    return extract_crops(bgr, xyxy[box_indices[is_labeled]]), labels[is_labeled]


def _select_new_images(
    store: CropStore, images: Sequence[AnnotatedImage], issues: IssueCollector
) -> list[AnnotatedImage]:
    """Drop the exports of tracks that the site still has, and make each other group contiguous."""
    new_images = [
        image
        for image in images
        if not ((digest := get_group_digest(image)) and store.has_track(digest))
    ]
    if skipped_count := len(images) - len(new_images):
        issues.add_warning(
            f"skipped {skipped_count} crops of tracks that this site still stores; "
            "correct their labels in the dashboard's Labels tab"
        )
    return sorted(new_images, key=lambda image: get_group_digest(image) or b"")


def _merge_exported_groups(
    results: Iterable[tuple[AnnotatedImage, LabeledImage]],
) -> Iterator[tuple[Sequence[AnnotatedImage], LabeledImage]]:
    """Join consecutive crops of one exported track or image. Any other image is its own group."""
    for _, group in groupby(results, lambda result: get_group_digest(result[0]) or result[0].path):
        images, parts = zip(*group, strict=True)
        crops = np.concatenate([part.crops for part in parts])
        labels = np.concatenate([part.labels for part in parts])
        yield images, LabeledImage(parts[0].digest, crops, labels)


def _record_progress[T](store: CropStore, results: Iterable[T]) -> Iterator[T]:
    """Yield `results`, and keep the site from sealing a generation from only the first of them."""
    for index, result in enumerate(results):
        if index % _IMAGES_PER_HEARTBEAT == 0:
            store.set_labeling(is_active=True)
        yield result


def _has_mask_labels(image: AnnotatedImage) -> bool:
    return bool((image.label != UNLABELED).any())
