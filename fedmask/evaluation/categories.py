"""The categories of detection metrics: the three labels with `by_class`, or else only "face"."""

import numpy as np

from fedmask.common.arrays import FloatArray, IntArray
from fedmask.data.annotations import AnnotatedImage
from fedmask.vision.detections import Detections
from fedmask.vision.labels import Label

type ImageResult = tuple[AnnotatedImage, Detections]
"""An image's ground truth, and a model's detections in it."""


def list_category_names(*, by_class: bool) -> list[str]:
    """List the names of the c categories, by index."""
    return [label.name for label in Label] if by_class else ["face"]


def get_face_categories(image: AnnotatedImage, *, by_class: bool) -> IntArray:
    """Return the (n,) category indices of the annotated faces."""
    return image.label if by_class else np.zeros_like(image.label)


def compute_category_scores(detections: Detections, *, by_class: bool) -> FloatArray:
    """Return (n, c) scores. A box counts in every class, with its score times the probability."""
    face_scores = detections.score[:, None]
    return face_scores * detections.probabilities if by_class else face_scores
