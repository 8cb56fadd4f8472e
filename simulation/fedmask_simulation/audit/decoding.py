"""The gradient score: which of n known gradients are part of a released sum."""

import numpy as np

from fedmask.common.arrays import FloatArray
from fedmask.data.face_crops import FaceCrops
from fedmask_simulation.audit.gradients import GradientModel

_TINY = 1e-30
_MIN_RELATIVE_EIGENVALUE = 1e-12
_MIN_SIGNAL_FRACTION = 1e-3  # of the released energy, if noise makes its estimate negative


class MembershipDecoder:
    """Ridge regression of a release on the gradients of `faces`.

    An inner product would score each face with the interference of all others. The regression
    removes that, and estimates its penalty from the part of the release that no face explains.
    """

    def __init__(self, gradient_model: GradientModel, faces: FaceCrops) -> None:
        self._coordinates = gradient_model.coordinates
        self._face_count = len(faces)
        gradients = np.vstack(list(gradient_model.compute_face_gradients(faces)))
        # The sum of all gradients shows only the number of members. Without it, scores center on 0.
        total = gradients.sum(0)
        self._common_direction = total / max(float(np.linalg.norm(total)), _TINY)
        gradients -= np.outer(gradients @ self._common_direction, self._common_direction)
        eigenvalues, eigenvectors = np.linalg.eigh(gradients @ gradients.T)
        rank = int((eigenvalues > _MIN_RELATIVE_EIGENVALUE * eigenvalues[-1]).sum())
        rank = min(max(rank, 1), gradients.shape[1] // 2)  # The rest is for the noise's estimate.
        self._singular_values = np.sqrt(eigenvalues[-rank:].clip(_TINY))
        self._left_vectors = eigenvectors[:, -rank:]
        self._right_vectors = gradients.T @ self._left_vectors / self._singular_values

    def compute_scores(self, released_gradients: FloatArray) -> FloatArray:
        """Convert (k, d) releases to (n,) scores with an RMS of 1, positive for likely members."""
        releases = released_gradients[:, self._coordinates].astype(np.float64)
        releases -= np.outer(releases @ self._common_direction, self._common_direction)
        projections = releases @ self._right_vectors
        rank = len(self._singular_values)
        residual_energies = np.square(releases).sum(1) - np.square(projections).sum(1)
        # A release at other weights than those of the known gradients is worth less.
        precisions = (releases.shape[1] - rank) / residual_energies.clip(_TINY)
        projection = np.average(projections, axis=0, weights=precisions)
        noise_variance = 1 / precisions.sum()

        energy = projection @ projection
        signal_energy = max(energy - rank * noise_variance, _MIN_SIGNAL_FRACTION * energy, _TINY)
        eigenvalues = self._singular_values**2
        penalty = noise_variance * eigenvalues.sum() / signal_energy
        gains = self._singular_values / (eigenvalues + penalty)
        coefficients = self._left_vectors @ (gains * projection)
        scores: FloatArray = coefficients.reshape(-1, self._face_count).sum(0)
        return scores / max(float(np.sqrt(np.mean(scores**2))), _TINY)
