import numpy as np
import pytest
import torch

from fedmask_simulation.audit.identification import (
    GalleryComparison,
    compute_p_value,
    sample_decoys,
)

LABELS = np.arange(60) % 2
# The label determines the brightness, as a mask changes a face's colors.
GALLERY = torch.tensor(
    np.random.default_rng(0).uniform(0, 100, (60, 3, 4, 4)) + 100 * LABELS[:, None, None, None]
)


def test_matching_ignores_order_and_orientation():
    comparison = GalleryComparison(GALLERY[[9, 2, 5]].flip(3) + 2.55, GALLERY)
    match = comparison.match_faces(np.array([2, 5, 9]))
    assert match.reconstruction_indices.tolist() == [1, 2, 0]
    assert match.ranks.tolist() == [1, 1, 1]
    assert match.psnr == pytest.approx(40)


def test_decoys_are_distinct_and_keep_the_labels():
    decoys = sample_decoys(np.arange(40), LABELS, np.random.default_rng(0))
    assert len(set(decoys)) == 40
    assert (LABELS[decoys] == LABELS[:40]).all()


def test_knowing_only_the_labels_is_not_significant():
    face_indices = np.arange(0, 24, 2)[None]
    comparison = GalleryComparison(GALLERY[24:48:2], GALLERY)
    assert compute_p_value([comparison], face_indices, LABELS, np.random.default_rng(0)) > 0.05
