"""`audit membership`: which faces a site trained on, as an honest but curious server infers it.

The attacker knows every candidate. It calibrates each score by its mean over reference runs, in
half of which the face is a member (Watson et al. 2022).
"""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import logsumexp

from fedmask.common.arrays import BoolArray, FloatArray
from fedmask.common.errors import DataError
from fedmask.common.progress import track_progress
from fedmask.data.face_crops import FaceCrops
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.models.config import SrnetConfig
from fedmask.models.factory import restore_network
from fedmask.models.serialization import ModelFile
from fedmask.training.tasks.classification import Classifier
from fedmask.vision.labels import Label
from fedmask_client.privacy.accountant import compute_epsilon
from fedmask_client.storage.ledger_file import PrivacyCharge
from fedmask_simulation.audit.config import MIN_CANDIDATE_COUNT, AuditSettings
from fedmask_simulation.audit.decoding import MembershipDecoder
from fedmask_simulation.audit.gradients import create_gradient_model
from fedmask_simulation.audit.observers import Observation, create_observer
from fedmask_simulation.audit.outcomes import SIGNIFICANCE, Check, Condition, create_checks
from fedmask_simulation.audit.plots import plot_roc_curves
from fedmask_simulation.audit.roc import LOW_FALSE_POSITIVE_RATE, RocCurve, is_above_ceiling


class ScoreKind(StrEnum):
    """`LOSS` reads only the final model. `GRADIENT` reads the site's releases."""

    LOSS = auto()
    GRADIENT = auto()


@dataclass(frozen=True, kw_only=True)
class RocSummary:
    """The AUC, and the true-positive rate at 1% false positives."""

    auc: float
    tpr_at_1_percent: float


@dataclass(frozen=True, kw_only=True)
class MembershipResult:
    """The `RocSummary` of one score under one condition."""

    condition: Condition
    score: ScoreKind
    auc: float
    tpr_at_1_percent: float


@dataclass(frozen=True, kw_only=True)
class MembershipReport:
    """`accountant_epsilon` and `ceiling` are None in `full_model` mode, which claims neither."""

    accountant_epsilon: float | None
    delta: float
    ceiling: RocSummary | None
    candidate_count: int
    run_count: int
    reference_run_count: int
    results: list[MembershipResult]
    checks: list[Check]


class _ScoredRuns(NamedTuple):
    """(runs, score kinds, n) scores, (runs, n) memberships, and the charges of the last run."""

    scores: FloatArray
    is_member: BoolArray
    charges: list[PrivacyCharge]


def run_membership_audit(
    settings: AuditSettings, start: ModelFile, faces: FaceCrops
) -> tuple[MembershipReport, bytes]:
    """Audit a site that has a random half of the candidates. Return the report and its PNG plot."""
    if len(faces) < MIN_CANDIDATE_COUNT:
        raise DataError(
            f"DATA has {len(faces)} labeled faces, but this audit needs {MIN_CANDIDATE_COUNT}"
        )
    config = settings.server.membership
    delta = settings.site.privacy.delta
    rng = np.random.default_rng(settings.server.seed)
    candidates = faces[rng.permutation(len(faces))[: config.candidate_count]]
    runs = _score_conditions(settings, start, candidates, rng)

    charges = runs[Condition.DEPLOYED].charges
    ceiling = RocCurve.from_charges(charges, delta)
    chance = RocCurve.from_charges([], delta)
    curves = {
        (condition, kind): RocCurve.from_scores(scored.scores[:, index], scored.is_member)
        for condition, scored in runs.items()
        for index, kind in enumerate(ScoreKind)
    }
    leaks = {
        condition: any(
            is_above_ceiling(
                curves[condition, kind],
                chance if condition is Condition.SHUFFLED else ceiling,
                scored.is_member,
                SIGNIFICANCE / len(ScoreKind),
            )
            for kind in ScoreKind
        )
        for condition, scored in runs.items()
    }
    report = MembershipReport(
        accountant_epsilon=compute_epsilon(charges, delta=delta) if charges else None,
        delta=delta,
        ceiling=_summarize_curve(ceiling) if charges else None,
        candidate_count=len(candidates),
        run_count=config.run_count,
        reference_run_count=2 * config.reference_pair_count,
        results=[
            MembershipResult(condition=condition, score=kind, **vars(_summarize_curve(curve)))
            for (condition, kind), curve in curves.items()
        ],
        checks=create_checks(leaks, has_guarantee=bool(charges)),
    )
    panels = {
        f"{kind.capitalize()} score": {condition: curves[condition, kind] for condition in runs}
        for kind in ScoreKind
    }
    return report, plot_roc_curves(panels, ceiling if charges else None)


def _score_conditions(
    settings: AuditSettings, start: ModelFile, candidates: FaceCrops, rng: np.random.Generator
) -> dict[Condition, _ScoredRuns]:
    config = settings.server.membership
    mode = settings.site.privacy.mode
    observer = create_observer(settings, start, is_malicious=False)
    decoder = MembershipDecoder(create_gradient_model(mode, start), candidates)

    def sample_halves(count: int) -> BoolArray:
        halves = np.tile(np.arange(len(candidates)) % 2 == 0, (count, 1))
        return rng.permuted(halves, axis=1)

    def score_runs(is_member: BoolArray, title: str, *, add_noise: bool) -> _ScoredRuns:
        scores = []
        for row in track_progress(is_member, title, len(is_member)):
            observation = observer.observe_releases(candidates, row, rng, add_noise=add_noise)
            log_odds = _compute_log_odds(start, observation, candidates)
            scores.append((log_odds, decoder.compute_scores(observation.gradients)))
        return _ScoredRuns(np.array(scores), is_member, observation.charges)

    # The attacker simulates the reference runs itself, and so can omit their noise.
    halves = sample_halves(config.reference_pair_count)
    references = score_runs(np.vstack([halves, ~halves]), "Reference runs", add_noise=False)

    def attack_site(title: str, *, add_noise: bool) -> _ScoredRuns:
        scored = score_runs(sample_halves(config.run_count), title, add_noise=add_noise)
        return scored._replace(scores=scored.scores - references.scores.mean(0))

    no_noise = attack_site("Attacking without noise", add_noise=False)
    deployed = no_noise
    if mode is PrivacyMode.DP_ADAPTER:
        deployed = attack_site("Attacking the site", add_noise=True)
    return {
        Condition.DEPLOYED: deployed,
        Condition.NO_NOISE: no_noise,
        Condition.SHUFFLED: no_noise._replace(is_member=sample_halves(config.run_count)),
    }


def _compute_log_odds(start: ModelFile, observation: Observation, faces: FaceCrops) -> FloatArray:
    """Return the (n,) log odds of the labels, a decreasing function of the loss without a floor."""
    assert isinstance(start.config, SrnetConfig)
    network = restore_network(start.config, observation.weights)
    logits = Classifier(start.config, network, torch.device("cpu")).compute_logits(faces.crops)
    is_label = np.arange(len(Label)) == faces.label[:, None]
    return np.asarray(logits[is_label] - logsumexp(np.where(is_label, -np.inf, logits), axis=1))


def _summarize_curve(curve: RocCurve) -> RocSummary:
    rate = curve.get_true_positive_rate(LOW_FALSE_POSITIVE_RATE)
    return RocSummary(auc=curve.compute_auc(), tpr_at_1_percent=rate)
