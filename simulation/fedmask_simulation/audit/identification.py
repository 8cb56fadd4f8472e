"""How well reconstructions identify a site's faces in a gallery."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from fedmask.common.arrays import FloatArray, IntArray

_MAX_PIXEL_VALUE = 255
_MIN_RMS_ERROR = 0.5  # the rounding of a pixel
_MAX_PERMUTATION_COUNT = 4999
_MAX_EXTREME_COUNT = 100


class Match(NamedTuple):
    """For each of n faces, the reconstruction that is assigned to it, and how similar they are.

    Attributes:
        reconstruction_indices: (n,) indices of the reconstructions.
        psnr: (n,) in decibels.
        ranks: (n,) positions of the faces in the gallery, by decreasing PSNR and starting at 1.
    """

    reconstruction_indices: IntArray
    psnr: FloatArray
    ranks: IntArray


class GalleryComparison:
    """Compares (n, 3, size, size) reconstructions with each gallery face, in either orientation."""

    def __init__(self, reconstructions: Tensor, gallery: Tensor) -> None:
        distances = torch.minimum(
            torch.cdist(reconstructions.flatten(1), gallery.flatten(1)),
            torch.cdist(reconstructions.flip(3).flatten(1), gallery.flatten(1)),
        )
        rms_errors = distances.numpy() / gallery[0].numel() ** 0.5
        self._psnr = 20 * np.log10(_MAX_PIXEL_VALUE / rms_errors.clip(_MIN_RMS_ERROR))
        self._ranks = (-self._psnr).argsort(1).argsort(1) + 1

    def match_faces(self, face_indices: IntArray) -> Match:
        """Assign the reconstructions, whose order is arbitrary, to n faces of the gallery."""
        _, indices = linear_sum_assignment(np.log(self._ranks[:, face_indices].T))
        return Match(indices, self._psnr[indices, face_indices], self._ranks[indices, face_indices])


def sample_decoys(
    face_indices: IntArray, gallery_labels: IntArray, rng: np.random.Generator
) -> IntArray:
    """Replace gallery faces by distinct random ones with the same labels, which are known."""
    decoys = face_indices.copy()
    labels = gallery_labels[face_indices]
    for label in np.unique(labels):
        is_selected = labels == label
        candidates = np.flatnonzero(gallery_labels == label)
        decoys[is_selected] = rng.choice(candidates, is_selected.sum(), replace=False)
    return decoys


def compute_p_value(
    comparisons: Sequence[GalleryComparison],
    face_indices: IntArray,
    gallery_labels: IntArray,
    rng: np.random.Generator,
) -> float:
    """Return the chance that decoys rank as well as the (trials, n) `face_indices`.

    The assignment improves the ranks of any faces, so only a permutation test is valid.
    """

    def sum_log_ranks(indices: IntArray) -> float:
        pairs = zip(comparisons, indices.reshape(face_indices.shape), strict=True)
        return sum(float(np.log(trial.match_faces(row).ranks).sum()) for trial, row in pairs)

    observed = sum_log_ranks(face_indices)
    extreme_count = 0
    for permutation_count in range(1, _MAX_PERMUTATION_COUNT + 1):
        decoys = sample_decoys(face_indices.ravel(), gallery_labels, rng)
        extreme_count += sum_log_ranks(decoys) <= observed
        if extreme_count == _MAX_EXTREME_COUNT:  # sequential stopping (Besag and Clifford 1991)
            return extreme_count / permutation_count
    return (extreme_count + 1) / (_MAX_PERMUTATION_COUNT + 1)
