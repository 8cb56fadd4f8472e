"""Hard negative mining: unlabeled faces that a classifier does not recognize as unmasked.

Unlabeled faces, such as WIDER FACE's, are assumed to be unmasked. The hard ones are mostly
occluded, blurred, in profile or monochrome.
"""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
from scipy.special import softmax

from fedmask.common.arrays import FloatArray, ImageArray
from fedmask.common.errors import DataError
from fedmask.common.issues import IssueCollector
from fedmask.data.annotations import AnnotatedImage
from fedmask.data.decoding import map_images
from fedmask.data.face_crops import FaceCrops
from fedmask.vision.boxes import get_shorter_sides
from fedmask.vision.crops import STORED_CROP_SIZE, extract_crops
from fedmask.vision.labels import UNLABELED, Label

MIN_FACE_SIDE = 16
MAX_MASK_PROBABILITY = 0.9
"""A face with a higher probability of `mask` in color may really be masked, and is skipped."""

type LogitFunction = Callable[[ImageArray], FloatArray]
"""Maps n stored crops to their (n, 3) logits."""


def mine_hard_negatives(
    images: Sequence[AnnotatedImage],
    compute_logits: LogitFunction,
    count: int,
    issues: IssueCollector,
) -> FaceCrops:
    """Return the `count` unlabeled faces with the lowest probability of `no_mask`, as `no_mask`.

    Each face is ranked in color and in monochrome, but its crop keeps its color: monochrome crops
    of one class only would make the lack of color a feature of that class.

    Raises:
        DataError: `images` have no usable unlabeled face.
    """
    images = [image for image in images if len(_select_candidate_boxes(image))]
    crop_batches = map_images(
        lambda image, bgr: extract_crops(bgr, _select_candidate_boxes(image)),
        images,
        "Mining hard negatives",
        issues,
    )
    candidates: list[tuple[float, ImageArray]] = []
    for _, crops in crop_batches:
        color = softmax(compute_logits(crops), axis=1)
        monochrome = softmax(compute_logits(_convert_to_monochrome(crops)), axis=1)
        scores = np.minimum(color[:, Label.no_mask], monochrome[:, Label.no_mask])
        for index in np.flatnonzero(color[:, Label.mask] <= MAX_MASK_PROBABILITY):
            candidates.append((scores[index], crops[index].copy()))
        if len(candidates) > 2 * count:  # Memory then depends on `count`, and not on `images`.
            candidates = _select_lowest_scores(candidates, count)
    if not candidates:
        raise DataError(
            f"hard_negatives={count}: the data has no usable face without a mask label",
            f"add WIDER FACE images with landmarks, and faces of at least {MIN_FACE_SIDE} px",
        )
    label = np.array([Label.no_mask], np.int64)
    selected = _select_lowest_scores(candidates, count)
    return FaceCrops.concatenate([(crop[None], label) for _, crop in selected])


def _select_candidate_boxes(image: AnnotatedImage) -> FloatArray:
    """Select faces that have landmarks. In most others the mouth is hidden, or unrecognizable."""
    is_large = get_shorter_sides(image.xyxy) >= MIN_FACE_SIDE
    has_landmarks = np.isfinite(image.landmarks).all((1, 2))
    return image.xyxy[(image.label == UNLABELED) & is_large & has_landmarks]


def _select_lowest_scores(
    candidates: list[tuple[float, ImageArray]], count: int
) -> list[tuple[float, ImageArray]]:
    return sorted(candidates, key=lambda candidate: candidate[0])[:count]


def _convert_to_monochrome(crops: ImageArray) -> ImageArray:
    gray = cv2.cvtColor(crops.reshape(-1, STORED_CROP_SIZE, 3), cv2.COLOR_BGR2GRAY)
    return np.asarray(cv2.cvtColor(gray, cv2.COLOR_GRAY2BGR), np.uint8).reshape(crops.shape)
