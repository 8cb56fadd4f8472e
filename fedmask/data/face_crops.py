"""Labeled face crops, on which a classifier is trained and evaluated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedmask.common.arrays import BoolArray, ImageArray, IntArray
from fedmask.common.errors import DataError
from fedmask.common.issues import IssueCollector
from fedmask.data.annotations import AnnotatedImage
from fedmask.data.crop_groups import get_group_digest
from fedmask.data.decoding import decode_images
from fedmask.vision.boxes import get_shorter_sides
from fedmask.vision.crops import STORED_CROP_SIZE, extract_crops
from fedmask.vision.labels import UNLABELED

MIN_TRAINING_SIDE = 8
"""A face whose shorter side has fewer pixels has too little detail for training."""

_CROP_SHAPE = (STORED_CROP_SIZE, STORED_CROP_SIZE, 3)

type CropExtractor = Callable[[AnnotatedImage, ImageArray], tuple[ImageArray, IntArray]]
"""Returns the crops and the labels of one image, given its BGR pixels."""


@dataclass(frozen=True)
class FaceCrops:
    """The crops and labels of n faces.

    Attributes:
        crops: (n, STORED_CROP_SIZE, STORED_CROP_SIZE, 3) BGR.
        label: (n,) labels.
        group: (n,) IDs, equal for the faces of one image or track. No split separates a group.
        source_image: (n,) `AnnotatedImage`s, if the crops were extracted from files.
    """

    crops: ImageArray
    label: IntArray
    group: IntArray
    source_image: NDArray[np.object_] | None = None

    @classmethod
    def concatenate(cls, groups: Sequence[tuple[ImageArray, IntArray]]) -> Self:
        """Join any number of `(crops, labels)` pairs. A pair's index becomes its group ID."""
        empty_crops = np.empty((0, *_CROP_SHAPE), np.uint8)
        empty_labels = np.empty(0, np.int64)
        group_crops = [crops for crops, _ in groups]
        group_labels = [labels for _, labels in groups]
        return cls(
            crops=np.concatenate([empty_crops, *group_crops]),
            label=np.concatenate([empty_labels, *group_labels]),
            group=np.repeat(np.arange(len(groups)), [len(labels) for labels in group_labels]),
        )

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, index: IntArray | BoolArray | slice) -> Self:
        source_image = None if self.source_image is None else self.source_image[index]
        return type(self)(self.crops[index], self.label[index], self.group[index], source_image)

    def count_groups(self) -> int:
        """Return the number of distinct groups."""
        return len(np.unique(self.group))

    def get_source_images(self) -> list[AnnotatedImage]:
        """Return the image of each group, by increasing group ID. Requires `source_image`."""
        assert self.source_image is not None
        _, first_indices = np.unique(self.group, return_index=True)
        return list(self.source_image[first_indices])

    def split(self, fraction: float, seed: int) -> tuple[Self, Self]:
        """Hold out a random `fraction` of the groups. Return `(remaining, held_out)`."""
        is_held_out = sample_holdout_mask(self.group, fraction, seed)
        return self[~is_held_out], self[is_held_out]

    def filter_in_place(self, is_kept: BoolArray) -> Self:
        """Return `self[is_kept]` in the memory of `crops`. This object is invalid afterward."""
        kept_indices = np.flatnonzero(is_kept)
        for destination, source in enumerate(kept_indices):
            if destination != source:
                self.crops[destination] = self.crops[source]
        source_image = None if self.source_image is None else self.source_image[is_kept]
        crops = self.crops[: len(kept_indices)]
        return type(self)(crops, self.label[is_kept], self.group[is_kept], source_image)


def sample_holdout_mask(groups: IntArray, fraction: float, seed: int) -> BoolArray:
    """Return whether each face is in a random `fraction` of the distinct (n,) `groups`."""
    if not fraction:
        return np.zeros(len(groups), bool)
    shuffled_groups = np.random.default_rng(seed).permutation(np.unique(groups))
    return np.isin(groups, shuffled_groups[: round(fraction * len(shuffled_groups))])


def append_crops(crops: ImageArray, new_crops: ImageArray) -> ImageArray:
    """Return both arrays joined. If `crops` is a prefix of a buffer with room, it is not copied.

    The rest of that buffer must be unused, as after `load_face_crops` and `filter_in_place`.
    """
    total_count = len(crops) + len(new_crops)
    buffer = crops.base
    has_room = (
        isinstance(buffer, np.ndarray)
        and buffer.ctypes.data == crops.ctypes.data
        and buffer.shape[1:] == crops.shape[1:]
        and crops.flags.c_contiguous
        and len(buffer) >= total_count
    )
    if buffer is None or not has_room:
        buffer = np.empty((2 * total_count, *crops.shape[1:]), crops.dtype)
        buffer[: len(crops)] = crops
    buffer[len(crops) : total_count] = new_crops
    return buffer[:total_count]


def extract_labeled_crops(
    image: AnnotatedImage, bgr: ImageArray, min_side: int = MIN_TRAINING_SIDE
) -> tuple[ImageArray, IntArray]:
    """Return the crops and labels of the labeled faces of at least `min_side` pixels."""
    is_usable = (image.label != UNLABELED) & (get_shorter_sides(image.xyxy) >= min_side)
    return extract_crops(bgr, image.xyxy[is_usable]), image.label[is_usable]


def load_face_crops(
    images: Sequence[AnnotatedImage],
    issues: IssueCollector,
    extract: CropExtractor = extract_labeled_crops,
    *,
    spare_count: int = 0,
) -> FaceCrops:
    """Decode `images`, and extract one group of crops from each. An exported track is one group.

    `extract` runs in the calling thread and in order, so it may use a seeded generator.
    `append_crops` can add `spare_count` crops to the result without copying it.

    Raises:
        DataError: No crop was extracted.
    """
    # The pages that are never written take no memory.
    capacity = sum(len(image.label) for image in images) + spare_count
    crops: ImageArray = np.empty((capacity, *_CROP_SHAPE), np.uint8)[:0]
    decoded_images = []
    image_labels = []
    for image, bgr in decode_images(images, "Extracting faces", issues):
        decoded_images.append(image)
        new_crops, labels = extract(image, bgr)
        crops = append_crops(crops, new_crops)
        image_labels.append(labels)
    if not len(crops):
        raise DataError(
            "the data has no face with a mask label, or none that is large enough",
            "the classifier needs classes such as mask and no_mask",
        )
    face_counts = [len(labels) for labels in image_labels]
    return FaceCrops(
        crops=crops,
        label=np.concatenate(image_labels, dtype=np.int64),
        group=_assign_group_ids(decoded_images).repeat(face_counts),
        source_image=np.array(decoded_images, object).repeat(face_counts),
    )


def _assign_group_ids(images: Sequence[AnnotatedImage]) -> IntArray:
    """Return for each image the index of the first image of its group."""
    first_indices: dict[bytes | int, int] = {}
    return np.array(
        [
            first_indices.setdefault(get_group_digest(image) or index, index)
            for index, image in enumerate(images)
        ]
    )
