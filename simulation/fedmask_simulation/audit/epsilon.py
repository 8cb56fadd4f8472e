"""`audit epsilon`: one-run auditing with canaries (Steinke, Nasr and Jagielski 2023).

A generation holds too few canaries for a bound of 8, so the guesses of many are pooled. Disjoint
generations compose in parallel, so together they are one mechanism with the same epsilon.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.stats import binom

from fedmask.common.arrays import BoolArray, FloatArray
from fedmask.common.progress import track_progress
from fedmask.data.face_crops import FaceCrops
from fedmask.federation.adapter import flatten_adapter
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.models.config import SrnetConfig
from fedmask.models.serialization import ModelFile
from fedmask.vision.crops import STORED_CROP_SIZE
from fedmask.vision.images import resize_image
from fedmask.vision.labels import Label
from fedmask_client.privacy.accountant import compute_epsilon
from fedmask_client.storage.ledger_file import PrivacyCharge
from fedmask_simulation.audit.config import AuditSettings
from fedmask_simulation.audit.decoding import MembershipDecoder
from fedmask_simulation.audit.gradients import create_gradient_model
from fedmask_simulation.audit.lower_bounds import (
    Guesses,
    compute_gaussian_lower_bound,
    compute_lower_bound,
)
from fedmask_simulation.audit.malicious_weights import create_malicious_model
from fedmask_simulation.audit.observers import create_observer
from fedmask_simulation.audit.outcomes import SIGNIFICANCE, Check, Condition, create_checks
from fedmask_simulation.audit.plots import plot_score_histograms

_MAX_CANARIES_PER_RUN = 512
_MIN_DIMENSIONS_PER_CANARY = 4
_RUNS_PER_PILOT_RUN = 8
_GUESS_FRACTIONS = 0.5 ** np.arange(7)
_INCLUSION_PROBABILITY = 0.5
_NOISE_FRACTION = 0.7  # of a canary's pixels; even copies of one face then have unrelated gradients
# The network is certain of a label that no canary has, so each gradient has the maximum norm.
_LOGITS = np.array([10.0 if label is Label.no_mask else 0.0 for label in Label])
_CANARY_LABELS = (Label.mask, Label.incorrect)

type _BoundFunction = Callable[[Guesses, float], float]


@dataclass(frozen=True, kw_only=True)
class EpsilonResult:
    """One condition's guesses and bounds. The Gaussian bound has a number of guesses of its own."""

    condition: Condition
    guess_count: int
    correct_count: int
    lower_bound: float
    gaussian_lower_bound: float | None


@dataclass(frozen=True, kw_only=True)
class EpsilonReport:
    """`accountant_epsilon` is None in `full_model` mode, which claims none."""

    accountant_epsilon: float | None
    delta: float
    canary_count: int
    run_count: int
    release_count: int
    results: list[EpsilonResult]
    checks: list[Check]


class _ScoredRuns(NamedTuple):
    """(runs, canaries) scores and memberships, and the charges of the run that spent the most."""

    scores: FloatArray
    is_member: BoolArray
    charges: list[PrivacyCharge]


def run_epsilon_audit(
    settings: AuditSettings, start: ModelFile, faces: FaceCrops
) -> tuple[EpsilonReport, bytes]:
    """Audit a site with canaries made from `faces`. Return the report and its PNG plot."""
    privacy = settings.site.privacy
    canary_count = settings.server.canaries.count
    dimension = len(flatten_adapter(start.state))
    run_size = min(canary_count, _MAX_CANARIES_PER_RUN, dimension // _MIN_DIMENSIONS_PER_CANARY)
    run_count = math.ceil(canary_count / run_size)
    pilot_count = math.ceil(run_count / _RUNS_PER_PILOT_RUN)
    runs = _score_conditions(settings, start, faces, run_size, pilot_count + run_count)

    charges = runs[Condition.DEPLOYED].charges
    epsilon = compute_epsilon(charges, delta=privacy.delta) if charges else None
    is_gaussian = bool(charges) and all(charge.sample_rate == 1 for charge in charges)
    results = []
    leaks = {}
    for condition, scored in runs.items():
        guesses, bound = _compute_bound(compute_lower_bound, scored, pilot_count, privacy.delta)
        gaussian_bound = None
        if is_gaussian:
            _, gaussian_bound = _compute_bound(
                compute_gaussian_lower_bound, scored, pilot_count, privacy.delta
            )
        results.append(
            EpsilonResult(
                condition=condition,
                guess_count=guesses.guess_count,
                correct_count=guesses.correct_count,
                lower_bound=bound,
                gaussian_lower_bound=gaussian_bound,
            )
        )
        if epsilon is None or condition is Condition.SHUFFLED:
            leaks[condition] = _is_better_than_chance(guesses)
        else:
            leaks[condition] = max(bound, gaussian_bound or 0) > epsilon

    report = EpsilonReport(
        accountant_epsilon=epsilon,
        delta=privacy.delta,
        canary_count=run_count * run_size,
        run_count=run_count,
        release_count=len(charges) or 1,
        results=results,
        checks=create_checks(leaks, has_guarantee=epsilon is not None),
    )
    samples = {condition: (run.scores, run.is_member) for condition, run in runs.items()}
    return report, plot_score_histograms(samples)


def _score_conditions(
    settings: AuditSettings, start: ModelFile, faces: FaceCrops, run_size: int, run_count: int
) -> dict[Condition, _ScoredRuns]:
    privacy = settings.site.privacy
    seed = settings.server.seed
    rng = np.random.default_rng(seed)
    assert isinstance(start.config, SrnetConfig)
    model_config = replace(start.config, size=settings.server.canaries.size)
    canaries = _create_canaries(faces, run_size, model_config.size, rng)
    model = create_malicious_model(
        model_config, privacy.mode, canaries, logits=_LOGITS, shift=0, seed=seed
    )
    observer = create_observer(settings, model, is_malicious=True)
    decoder = MembershipDecoder(create_gradient_model(privacy.mode, model), canaries)

    def score_runs(*, add_noise: bool) -> _ScoredRuns:
        is_member = rng.random((run_count, run_size)) < _INCLUSION_PROBABILITY
        scores = []
        ledgers = []
        title = "Attacking the site" if add_noise else "Attacking without noise"
        for row in track_progress(is_member, title, run_count):
            if add_noise:
                observation = observer.observe_releases(canaries, row, rng)
            else:  # Further releases at the same weights would repeat the first.
                observation = observer.observe_releases(
                    canaries, row, rng, add_noise=False, max_releases=1
                )
            scores.append(decoder.compute_scores(observation.gradients))
            ledgers.append(observation.charges)
        return _ScoredRuns(np.array(scores), is_member, max(ledgers, key=len))

    no_noise = score_runs(add_noise=False)
    is_private = privacy.mode is PrivacyMode.DP_ADAPTER
    return {
        Condition.DEPLOYED: score_runs(add_noise=True) if is_private else no_noise,
        Condition.NO_NOISE: no_noise,
        Condition.SHUFFLED: no_noise._replace(is_member=rng.permuted(no_noise.is_member, axis=1)),
    }


def _create_canaries(
    faces: FaceCrops, count: int, size: int, rng: np.random.Generator
) -> FaceCrops:
    """Blend faces with random pixels. Each is symmetric, so a site's flip does not change it."""
    crop_wh = (STORED_CROP_SIZE, STORED_CROP_SIZE)
    noise = rng.integers(256, size=(count, size, size, 3), dtype=np.uint8)
    noise = np.stack([resize_image(pixels, crop_wh) for pixels in noise])
    sources = faces.crops[np.resize(rng.permutation(len(faces)), count)]
    crops = (_NOISE_FRACTION * noise + (1 - _NOISE_FRACTION) * sources).astype(np.uint8)
    middle = STORED_CROP_SIZE // 2
    crops[:, :, middle:] = np.flip(crops[:, :, :middle], axis=2)
    return FaceCrops(crops, rng.choice(_CANARY_LABELS, count), np.arange(count))


def _compute_bound(
    compute_bound: _BoundFunction, runs: _ScoredRuns, pilot_count: int, delta: float
) -> tuple[Guesses, float]:
    """Choose the number of guesses on the first `pilot_count` runs, and guess on the others."""
    is_pilot = np.arange(len(runs.scores)) < pilot_count
    canary_count = runs.scores[~is_pilot].size

    def predict_bound(fraction: float) -> float:
        pilot = _count_guesses(runs.scores[is_pilot], runs.is_member[is_pilot], fraction)
        guess_count = math.ceil(fraction * canary_count)
        # One more error keeps a small sample without any from being preferred to a large one.
        error_rate = (pilot.guess_count - pilot.correct_count + 1) / (pilot.guess_count + 1)
        correct_count = round(guess_count * (1 - error_rate))
        return compute_bound(Guesses(canary_count, guess_count, correct_count), delta)

    fraction = max(_GUESS_FRACTIONS, key=predict_bound)
    guesses = _count_guesses(runs.scores[~is_pilot], runs.is_member[~is_pilot], fraction)
    return guesses, compute_bound(guesses, delta)


def _count_guesses(scores: FloatArray, is_member: BoolArray, fraction: float) -> Guesses:
    """Guess by the sign of the `fraction` of `scores` that have the largest magnitudes."""
    guess_count = math.ceil(fraction * scores.size)
    indices = np.argsort(-np.abs(scores), axis=None)[:guess_count]
    is_correct = (scores > 0) == is_member
    return Guesses(scores.size, guess_count, int(is_correct.ravel()[indices].sum()))


def _is_better_than_chance(guesses: Guesses) -> bool:
    p_value = binom.sf(guesses.correct_count - 1, guesses.guess_count, _INCLUSION_PROBABILITY)
    return bool(p_value < SIGNIFICANCE)
