from dataclasses import replace

import numpy as np
import pytest

from fedmask.common.errors import DataError
from fedmask.training.anchors import (
    cluster_box_sizes,
    compute_anchor_fitness,
    compute_shape_iou,
    evolve_anchors,
    fit_missing_anchors,
)
from tests.helpers.config import load_training_config


def test_shape_iou():
    iou = compute_shape_iou(np.array([[2.0, 4]]), np.array([[4.0, 2]]))
    assert iou.item() == pytest.approx(1 / 3)


def test_k_means_finds_clusters_and_evolution_recovers_them():
    rng = np.random.default_rng(0)
    centers = np.array([[10, 12], [40, 30], [100, 150]])
    size_wh = centers.repeat(100, 0) * rng.lognormal(0, 0.1, (300, 2))
    centroids = cluster_box_sizes(size_wh, 3)
    np.testing.assert_allclose(centroids, centers, rtol=0.05)

    best_fitness = compute_anchor_fitness(size_wh, centroids)
    oversized = 1.3 * centroids
    assert compute_anchor_fitness(size_wh, oversized) < best_fitness - 0.1
    evolved = evolve_anchors(size_wh, oversized, rng)
    assert compute_anchor_fitness(size_wh, evolved) > best_fitness - 0.005


def test_only_missing_anchors_are_fitted(voc_image, locator_config):
    config = load_training_config("model=am_nfpn_small")
    augment = replace(config.augment, zoom=(1, 2))
    fitted = fit_missing_anchors(config.model, [voc_image], augment)
    anchors = np.array(fitted.head.anchors)
    assert (np.diff(anchors.prod(1)) >= 0).all()
    unzoomed_wh = np.array([49, 61]) / 200 * config.model.size
    np.testing.assert_allclose(anchors[[0, -1]], [unzoomed_wh, 2 * unzoomed_wh], rtol=0.1)

    assert fit_missing_anchors(fitted, [], augment) is fitted
    assert fit_missing_anchors(locator_config.model, [], augment) is locator_config.model
    with pytest.raises(DataError):
        fit_missing_anchors(config.model, [], augment)
