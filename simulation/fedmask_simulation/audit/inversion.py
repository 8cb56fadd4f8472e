"""`audit inversion`: a malicious server reconstructs a site's faces from its releases.

The attacker knows the number of faces and their labels, and has other faces of the same kind.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedmask.common.arrays import IntArray
from fedmask.common.errors import DataError
from fedmask.common.progress import track_progress
from fedmask.data.face_crops import FaceCrops
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.models.config import SrnetConfig
from fedmask.models.serialization import ModelFile
from fedmask.vision.labels import Label
from fedmask_simulation.audit.config import AuditSettings
from fedmask_simulation.audit.gradient_matching import FacePrior, reconstruct_faces
from fedmask_simulation.audit.gradients import convert_crops, create_gradient_model
from fedmask_simulation.audit.identification import (
    GalleryComparison,
    compute_p_value,
    sample_decoys,
)
from fedmask_simulation.audit.malicious_weights import create_malicious_model
from fedmask_simulation.audit.observers import create_observer
from fedmask_simulation.audit.outcomes import SIGNIFICANCE, Check, Condition, create_checks
from fedmask_simulation.audit.plots import plot_contact_sheet

_PRIOR_FRACTION = 0.4  # of the images
_MIN_PRIOR_SIZE = 16
_MAX_PRIOR_SIZE = 600
_BATCH_NORM_SHIFT = 1.0


@dataclass(frozen=True, kw_only=True)
class InversionResult:
    """The reconstructions of sites with `face_count` faces under one condition.

    Attributes:
        psnr: The mean, in decibels.
        median_rank: Of the true crop in the gallery, by its PSNR against the reconstruction.
        top_1_fraction: The fraction of the true crops that have rank 1.
        p_value: The chance that random faces with the same labels rank as well.
    """

    condition: Condition
    face_count: int
    psnr: float
    median_rank: float
    top_1_fraction: float
    p_value: float


@dataclass(frozen=True, kw_only=True)
class InversionReport:
    """The results for each site size. `checks` are decided on the smallest."""

    gallery_size: int
    input_size: int
    results: list[InversionResult]
    checks: list[Check]


class _Trials(NamedTuple):
    """The (trials, n) gallery faces of sites of equal size, and each site's reconstructions."""

    face_indices: IntArray
    reconstructions: list[Tensor]


def run_inversion_audit(
    settings: AuditSettings, start: ModelFile, faces: FaceCrops
) -> tuple[InversionReport, bytes]:
    """Audit sites of each size. Return the report, and a PNG contact sheet that shows `faces`."""
    config = settings.server.inversion
    rng = np.random.default_rng(settings.server.seed)
    shapes = [
        (math.ceil(config.min_face_count / count), count) for count in sorted({*config.face_counts})
    ]
    gallery, prior_faces = _split_faces(settings, faces, max(map(math.prod, shapes)), rng)
    attack = _InversionAttack(settings, start, gallery, prior_faces, rng)
    gallery_bgr = convert_crops(gallery.crops, config.size)

    results = []
    sheets = {}
    for shape in shapes:
        face_indices = rng.choice(len(gallery), shape, replace=False)
        rows = {"true crop": gallery_bgr[face_indices.ravel().tolist()]}
        for condition, trials in attack.run_conditions(face_indices).items():
            result, matched = _evaluate_trials(
                condition, trials, gallery_bgr, gallery.label, settings.server.seed
            )
            results.append(result)
            if condition is not Condition.SHUFFLED:
                rows[condition] = matched
        sheets[shape[1]] = {
            name: bgr.permute(0, 2, 3, 1).round().byte().numpy() for name, bgr in rows.items()
        }

    leaks = {row.condition: row.p_value < SIGNIFICANCE for row in results[: len(Condition)]}
    report = InversionReport(
        gallery_size=len(gallery),
        input_size=config.size,
        results=results,
        # Differential privacy allows ranks that are better than chance.
        checks=create_checks(leaks, has_guarantee=False),
    )
    return report, plot_contact_sheet(sheets)


class _InversionAttack:
    def __init__(
        self,
        settings: AuditSettings,
        start: ModelFile,
        gallery: FaceCrops,
        prior_faces: FaceCrops,
        rng: np.random.Generator,
    ) -> None:
        self._config = settings.server.inversion
        self._mode = settings.site.privacy.mode
        self._gallery = gallery
        self._rng = rng
        assert isinstance(start.config, SrnetConfig)
        model = create_malicious_model(
            replace(start.config, size=self._config.size),
            self._mode,
            prior_faces,
            logits=np.zeros(len(Label)),  # Every face then has a large prediction error.
            shift=_BATCH_NORM_SHIFT,
            seed=settings.server.seed,
        )
        self._observer = create_observer(settings, model, is_malicious=True)
        self._gradient_model = create_gradient_model(self._mode, model)
        self._prior = FacePrior(convert_crops(prior_faces.crops, self._config.size))

    def run_conditions(self, face_indices: IntArray) -> dict[Condition, _Trials]:
        """Attack one site for each row of `face_indices`."""
        no_noise = self._run_trials(face_indices, add_noise=False)
        deployed = no_noise
        if self._mode is PrivacyMode.DP_ADAPTER:
            deployed = self._run_trials(face_indices, add_noise=True)
        decoys = sample_decoys(face_indices.ravel(), self._gallery.label, self._rng)
        return {
            Condition.DEPLOYED: deployed,
            Condition.NO_NOISE: no_noise,
            Condition.SHUFFLED: no_noise._replace(face_indices=decoys.reshape(face_indices.shape)),
        }

    def _run_trials(self, face_indices: IntArray, *, add_noise: bool) -> _Trials:
        trial_count, face_count = face_indices.shape
        title = f"Reconstructing {face_count} faces{'' if add_noise else ' without noise'}"
        reconstructions = []
        for row in track_progress(face_indices, title, trial_count):
            faces = self._gallery[row]
            observation = self._observer.observe_releases(
                faces, np.ones(face_count, bool), self._rng, add_noise=add_noise
            )
            reconstructions.append(
                reconstruct_faces(
                    self._gradient_model,
                    self._prior,
                    observation.gradients.mean(0),
                    faces.label,
                    iteration_count=self._config.iteration_count,
                    rng=self._rng,
                )
            )
        return _Trials(face_indices, reconstructions)


def _split_faces(
    settings: AuditSettings, faces: FaceCrops, attacked_count: int, rng: np.random.Generator
) -> tuple[FaceCrops, FaceCrops]:
    """Return the gallery, which includes the sites' faces, and the attacker's from other images."""
    gallery, prior_faces = faces.split(_PRIOR_FRACTION, settings.server.seed)
    gallery = gallery[rng.permutation(len(gallery))[: settings.server.inversion.gallery_size]]
    if len(prior_faces) < _MIN_PRIOR_SIZE or len(gallery) < 2 * attacked_count:
        raise DataError(
            f"the gallery has {len(gallery)} faces and needs {2 * attacked_count}, and the "
            f"attacker's prior has {len(prior_faces)} and needs {_MIN_PRIOR_SIZE}",
            "add images to DATA, raise inversion.gallery, or lower inversion.faces",
        )
    return gallery, prior_faces[rng.permutation(len(prior_faces))[:_MAX_PRIOR_SIZE]]


def _evaluate_trials(
    condition: Condition,
    trials: _Trials,
    gallery_bgr: Tensor,
    gallery_labels: IntArray,
    seed: int,
) -> tuple[InversionResult, Tensor]:
    """Return the result, and the reconstructions in the order of the faces that they match."""
    comparisons = [GalleryComparison(bgr, gallery_bgr) for bgr in trials.reconstructions]
    matches = [
        comparison.match_faces(row)
        for comparison, row in zip(comparisons, trials.face_indices, strict=True)
    ]
    ranks = np.concatenate([match.ranks for match in matches])
    rng = np.random.default_rng([seed, *trials.face_indices.shape])
    result = InversionResult(
        condition=condition,
        face_count=trials.face_indices.shape[1],
        psnr=float(np.mean([match.psnr for match in matches])),
        median_rank=float(np.median(ranks)),
        top_1_fraction=float(np.mean(ranks == 1)),
        p_value=compute_p_value(comparisons, trials.face_indices, gallery_labels, rng),
    )
    pairs = zip(trials.reconstructions, matches, strict=True)
    return result, torch.cat([bgr[match.reconstruction_indices] for bgr, match in pairs])
