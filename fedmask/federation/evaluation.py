"""The paired evaluation of a candidate and the published model, as a contingency table."""

from typing import NamedTuple, Self

import numpy as np

from fedmask.common.arrays import BoolArray, FloatArray, IntArray
from fedmask.federation.fixed_point import decode_fixed_point, encode_fixed_point
from fedmask.federation.vectors import QuantizedVector

MAX_EVALUATION_GROUPS = 512
"""The number of tracks or images in one deployed client's `EvaluationTable` at most."""

CELL_COUNT = 4


class EvaluationTable(NamedTuple):
    """How many groups each model classifies correctly, at one client or summed over a cohort.

    A group's faces share a total of 1 among the four cells, so the L2 sensitivity is 1.
    `noise_variance` is that of the Gaussian noise in each cell.
    """

    both_correct: float = 0
    only_candidate_correct: float = 0
    only_published_correct: float = 0
    neither_correct: float = 0
    noise_variance: float = 0

    @classmethod
    def decode(cls, total: QuantizedVector) -> Self:
        """Convert a sum of the results of `encode`."""
        return cls(*decode_fixed_point(total).tolist())

    @property
    def group_count(self) -> float:
        """The sum of the four cells."""
        return sum(self[:CELL_COUNT])

    def add_noise(self, noise: FloatArray, noise_multiplier: float) -> Self:
        """Apply the Gaussian mechanism to an exact table, given 4 standard normal values."""
        cells = np.array(self[:CELL_COUNT]) + noise_multiplier * noise
        return type(self)(*np.append(cells, noise_multiplier**2).tolist())

    def encode(self) -> QuantizedVector:
        """Convert to a vector for secure aggregation."""
        return encode_fixed_point(np.array(self, np.float64))


def compute_face_weights(groups: IntArray) -> FloatArray:
    """Return (n,) weights that sum to 1 within each of the (n,) `groups`."""
    _, group_indices, face_counts = np.unique(groups, return_inverse=True, return_counts=True)
    return np.asarray(1 / face_counts[group_indices])


def count_outcomes(
    *, candidate: BoolArray, published: BoolArray, groups: IntArray
) -> EvaluationTable:
    """Tabulate two models' (n,) masks of correct predictions, given each face's group ID."""
    face_weights = compute_face_weights(groups)
    return EvaluationTable(
        both_correct=float(face_weights[candidate & published].sum()),
        only_candidate_correct=float(face_weights[candidate & ~published].sum()),
        only_published_correct=float(face_weights[~candidate & published].sum()),
        neither_correct=float(face_weights[~candidate & ~published].sum()),
    )
