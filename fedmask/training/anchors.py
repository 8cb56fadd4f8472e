"""Fitting YOLO anchors to a dataset, by k-means and mutation (FMD-Yolo, figure 5)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedmask.common.arrays import FloatArray
from fedmask.common.errors import DataError
from fedmask.data.annotations import AnnotatedImage
from fedmask.models.component_config import ANCHORS_PER_LEVEL, STRIDES, YoloHeadConfig
from fedmask.models.config import DetectorConfig, ModelConfig
from fedmask.training.augmentation.parameters import sample_zooms
from fedmask.training.config import AugmentationConfig
from fedmask.vision.boxes import compute_iou_matrix, get_box_sizes

_SAMPLE_COUNT = 2000
_MAX_K_MEANS_ITERATIONS = 100
_GENERATION_COUNT = 1000
# The paper names these two parameters, but gives no values.
_MUTATION_PROBABILITY = 0.3
_MUTATION_STD = 0.05


def fit_missing_anchors[C: ModelConfig](
    config: C, images: Sequence[AnnotatedImage], augment: AugmentationConfig
) -> C:
    """Return `config` with anchors fitted to `images` if `head.anchors` is null, else unchanged."""
    if not (isinstance(config, DetectorConfig) and isinstance(config.head, YoloHeadConfig)):
        return config
    if config.head.anchors:
        return config
    rng = np.random.default_rng(0)
    size_wh = _sample_face_sizes(images, config.size, augment.zoom, rng)
    centroids = cluster_box_sizes(size_wh, ANCHORS_PER_LEVEL * len(STRIDES))
    anchors = evolve_anchors(size_wh, centroids, rng).round(1).clip(1).tolist()
    by_area = tuple((width, height) for width, height in sorted(anchors, key=np.prod))
    return replace(config, head=replace(config.head, anchors=by_area))


def compute_shape_iou(size_wh: FloatArray, anchors: FloatArray) -> FloatArray:
    """Return the (n, k) IoU of n box sizes and k anchors, as if all had the same center.

    The distance in the paper's equation 4 is 1 minus this.
    """
    at_origin = ((0, 0), (2, 0))
    return compute_iou_matrix(np.pad(size_wh, at_origin), np.pad(anchors, at_origin))


def compute_anchor_fitness(size_wh: FloatArray, anchors: FloatArray) -> float:
    """Return the mean IoU of each box size with its best anchor."""
    return float(compute_shape_iou(size_wh, anchors).max(1).mean())


def cluster_box_sizes(size_wh: FloatArray, cluster_count: int) -> FloatArray:
    """Return the k-means centroids of (n, 2) sizes, initialized at evenly spaced area quantiles."""
    quantiles = (np.arange(cluster_count) + 0.5) / cluster_count
    ranks = (quantiles * len(size_wh)).astype(int)
    centroids = size_wh[size_wh.prod(1).argsort()[ranks]]
    for _ in range(_MAX_K_MEANS_ITERATIONS):
        previous_centroids = centroids.copy()
        assignments = compute_shape_iou(size_wh, centroids).argmax(1)
        for cluster in np.unique(assignments):
            centroids[cluster] = size_wh[assignments == cluster].mean(0)
        if np.array_equal(centroids, previous_centroids):
            break
    return np.asarray(centroids)


def evolve_anchors(
    size_wh: FloatArray, anchors: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Mutate `anchors` at random, and keep each mutation that improves their fitness."""
    best_fitness = compute_anchor_fitness(size_wh, anchors)
    for _ in range(_GENERATION_COUNT):
        log_factors = rng.normal(0, _MUTATION_STD, anchors.shape)
        log_factors[rng.random(anchors.shape) >= _MUTATION_PROBABILITY] = 0
        candidate = anchors * np.exp(log_factors)
        fitness = compute_anchor_fitness(size_wh, candidate)
        if fitness > best_fitness:
            best_fitness = fitness
            anchors = candidate
    return anchors


def _sample_face_sizes(
    images: Sequence[AnnotatedImage],
    input_size: int,
    zoom_range: tuple[float, float],
    rng: np.random.Generator,
) -> FloatArray:
    """Sample the (n, 2) sizes in pixels that faces have in augmented training samples."""
    if not any(len(image.xyxy) for image in images):
        raise DataError("the data has no image with a face")
    relative_sizes = np.concatenate(
        [get_box_sizes(image.xyxy) / max(image.size_wh) for image in images]
    )
    long_sides = input_size * sample_zooms(zoom_range, _SAMPLE_COUNT, rng)
    return np.asarray((rng.choice(relative_sizes, _SAMPLE_COUNT) * long_sides[:, None]).clip(1))
