"""Mining crops that show no face: the locator's false positives, and random regions.

Only images without mask labels are searched. WIDER FACE annotates every face, whereas the mask
datasets leave many faces out.
"""

from collections.abc import Sequence

import numpy as np

from fedmask.common.arrays import BoolArray, FloatArray, ImageArray, IntArray
from fedmask.common.errors import DataError
from fedmask.common.issues import IssueCollector
from fedmask.data.annotations import AnnotatedImage
from fedmask.data.decoding import decode_images
from fedmask.data.face_crops import FaceCrops
from fedmask.inference.localization import MIN_AUTO_SIDE, locate_faces
from fedmask.inference.runtime import load_inference_networks
from fedmask.models.family import ModelFamily
from fedmask.training.losses.classification import NON_FACE
from fedmask.vision.boxes import compute_iou_matrix, expand_boxes, get_shorter_sides
from fedmask.vision.crops import extract_crops
from fedmask.vision.detections import Detections
from fedmask.vision.labels import UNLABELED

_MIN_SCORE = 0.12
_MAX_SCORE = 0.6  # Above it, a box without an annotation is usually a face, and a face is easy.
_MIN_SIDE = 14
_MIN_FACE_IOU = 0.5
_FACE_MARGIN = 0.15  # of an annotation's size: no non-face may overlap this margin
_MAX_FALSE_POSITIVES_PER_IMAGE = 4
_MAX_FACES_PER_IMAGE = 1
_RANDOM_REGION_PROBABILITY = 0.5


def mine_non_faces(
    images: Sequence[AnnotatedImage], count: int, rng: np.random.Generator, issues: IssueCollector
) -> FaceCrops:
    """Search `images` in random order, until about `count` crops labeled `NON_FACE` are found.

    The result also has faces with a low locator score, as `UNLABELED`. Without them, a classifier
    would learn to reject every blurred, occluded or turned face.

    Raises:
        DataError: `images` have no usable region.
    """
    images = [image for image in images if (image.label == UNLABELED).all()]
    shuffled_images = [images[index] for index in rng.permutation(len(images))]
    locator = load_inference_networks([], None, "cpu")[ModelFamily.LOCATOR]
    groups: list[tuple[ImageArray, IntArray]] = []
    non_face_count = 0
    for image, bgr in decode_images(shuffled_images, "Mining non-faces", issues):
        detections = locate_faces(locator, bgr, MIN_AUTO_SIDE, _MIN_SCORE)
        xyxy, labels = select_training_boxes(image, detections, rng)
        groups.append((extract_crops(bgr, xyxy), labels))
        non_face_count += int(np.count_nonzero(labels == NON_FACE))
        if non_face_count >= count:
            break
    if not non_face_count:
        raise DataError(
            f"non_faces={count}: the data has no usable image without mask labels",
            "add images in which every face is annotated, such as WIDER FACE's",
        )
    return FaceCrops.concatenate(groups)


def select_training_boxes(
    image: AnnotatedImage, detections: Detections, rng: np.random.Generator
) -> tuple[FloatArray, IntArray]:
    """Return (n, 4) boxes and their labels, `NON_FACE` or `UNLABELED`, for one image."""
    is_large = get_shorter_sides(detections.xyxy) >= _MIN_SIDE
    candidates = detections.xyxy[is_large & (detections.score < _MAX_SCORE)]
    is_face = (compute_iou_matrix(candidates, image.xyxy) >= _MIN_FACE_IOU).any(1)
    faces = candidates[is_face][:_MAX_FACES_PER_IMAGE]

    non_faces = candidates[_compute_face_free_mask(candidates, image)]
    non_faces = non_faces[:_MAX_FALSE_POSITIVES_PER_IMAGE]
    if min(image.size_wh) >= _MIN_SIDE and rng.random() < _RANDOM_REGION_PROBABILITY:
        region = _sample_square(image.size_wh, rng)
        non_faces = np.concatenate([non_faces, region[_compute_face_free_mask(region, image)]])
    labels = np.repeat([NON_FACE, UNLABELED], [len(non_faces), len(faces)])
    return np.concatenate([non_faces, faces]), labels


def _compute_face_free_mask(xyxy: FloatArray, image: AnnotatedImage) -> BoolArray:
    iou = compute_iou_matrix(xyxy, expand_boxes(image.xyxy, _FACE_MARGIN))
    return np.asarray((iou == 0).all(1))


def _sample_square(size_wh: tuple[int, int], rng: np.random.Generator) -> FloatArray:
    """Sample one (1, 4) square inside an image, with a log-uniform side."""
    side = np.exp(rng.uniform(np.log(_MIN_SIDE), np.log(min(size_wh))))
    top_left = rng.random(2) * (np.array(size_wh) - side)
    return np.concatenate([top_left, top_left + side], dtype=np.float32)[None]
