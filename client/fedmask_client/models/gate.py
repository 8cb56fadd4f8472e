"""The gate that decides from one camera's faces whether a candidate may replace a classifier.

The two models differ only on the faces whose prediction changes, and all crops show how frequent
those are. Labels show how many of the changes are corrections. Where labels are few, the baseline's
probabilities serve as the prior, in which a change of a confident prediction counts as an error.
"""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from fedmask.common.arrays import BoolArray, FloatArray, IntArray
from fedmask.evaluation.intervals import PairedDifference, compute_paired_difference
from fedmask.federation.evaluation import compute_face_weights
from fedmask.vision.labels import UNLABELED, Label

MIN_LABELED_GROUPS = 8
"""With fewer held-out tracks or images, a camera needs `MIN_UNLABELED_GROUPS` tracks instead."""

MIN_UNLABELED_GROUPS = 100
MIN_CONFIDENT_PROBABILITY = 0.9

# These were chosen by simulation on degraded training images. Rates are fractions of all faces.
_MAX_LOSS = 0.003
_WEAK_PRIOR_STRENGTH = 2  # in labeled faces whose prediction changes
_STRONG_PRIOR_STRENGTH = 10
_IN_DOMAIN_ERROR_RATE = 0.05
_CORRECTABLE_FRACTION_WITH_LABELS = 0.4
_CORRECTABLE_FRACTION_WITHOUT_LABELS = 0.14
_MAX_PRIOR_GAIN_PER_CHANGE = 0.3
_MAX_SHIFT_WITHOUT_LABELS = 0.05
_MAX_UNCONFIRMED_SHIFT = 0.07
_MAX_RATE_ERROR_INCREASE = 0.01
_SIGNIFICANCE_STANDARD_ERRORS = 1.64
_UNLABELED_STANDARD_ERRORS = 0.5
_HYSTERESIS_FACTOR = 2


class Verdict(StrEnum):
    """The gate's result. The values are format strings for the reason that `status` shows."""

    BETTER = "{candidate} is significantly more accurate than {baseline} on the labels"
    NOT_WORSE = "{candidate} is not less accurate than {baseline} on the labels"
    AGREES = "{candidate} agrees with {baseline} on the confident crops"
    NO_EVIDENCE = "there are too few labels and crops to evaluate {candidate}"
    WORSE = "{candidate} is less accurate than {baseline} on the labels"
    DISAGREES = "{candidate} changes too many confident predictions of {baseline}"
    SHIFTS_RATE = "{candidate} shifts the mask rate too far from that of {baseline}"
    RATE_ERROR = "{candidate} moves the mask rate away from that of the labels"


@dataclass(frozen=True)
class GateDecision:
    """The result of `compare_models`.

    Attributes:
        verdict: Whether and why the candidate passes.
        measured_gain: Its accuracy minus the baseline's: on the labels if there are enough, and
            else on the class that the baseline predicts from all the crops of each track.
        is_harmful: Whether it fails by so much that it should be reverted if it is live already.
    """

    verdict: Verdict
    measured_gain: float = 0
    is_harmful: bool = False

    @property
    def is_accepted(self) -> bool:
        """Whether the candidate may go live."""
        return self.verdict in (Verdict.BETTER, Verdict.NOT_WORSE, Verdict.AGREES)


def compare_models(
    *, baseline: FloatArray, candidate: FloatArray, labels: IntArray, groups: IntArray
) -> GateDecision:
    """Decide whether `candidate` may replace `baseline` on one camera.

    Args:
        baseline: The (n, 3) class probabilities of the camera's model.
        candidate: Those of the candidate.
        labels: (n,) held-out labels, which may be biased toward hard cases, or `UNLABELED`.
        groups: (n,) IDs of the faces' tracks or images. Every group weighs the same.
    """
    if not has_enough_labels(labels, groups) and len(np.unique(groups)) < MIN_UNLABELED_GROUPS:
        return GateDecision(Verdict.NO_EVIDENCE)
    if not np.isfinite(candidate).all():
        return GateDecision(Verdict.DISAGREES, is_harmful=True)
    comparison = _Comparison(np.nan_to_num(baseline), candidate, labels, groups)
    return GateDecision(
        comparison.find_failure(tolerance_factor=1) or comparison.get_passing_verdict(),
        measured_gain=comparison.measure_gain(),
        is_harmful=comparison.find_failure(tolerance_factor=_HYSTERESIS_FACTOR) is not None,
    )


def has_enough_labels(labels: IntArray, groups: IntArray) -> bool:
    """Return whether at least `MIN_LABELED_GROUPS` of the (n,) `groups` have `labels`."""
    return len(np.unique(groups[labels != UNLABELED])) >= MIN_LABELED_GROUPS


class _Comparison:
    """The statistics of two models on the same faces. `compare_models` documents the arguments."""

    def __init__(
        self, baseline: FloatArray, candidate: FloatArray, labels: IntArray, groups: IntArray
    ) -> None:
        self._baseline = baseline
        self._candidate = candidate
        self._labels = labels
        self._is_labeled = labels != UNLABELED
        self._has_enough_labels = has_enough_labels(labels, groups)
        self._groups = groups
        self._weights = compute_face_weights(groups)
        self._old = baseline.argmax(1)
        self._new = candidate.argmax(1)
        self._is_changed = self._old != self._new
        self._is_confident = baseline.max(1) >= MIN_CONFIDENT_PROBABILITY
        self._observed_gains = (self._new == labels).astype(int) - (self._old == labels)
        self._label_difference = self._compute_label_difference()
        gain, standard_error = self._label_difference
        self._is_better = gain > _SIGNIFICANCE_STANDARD_ERRORS * standard_error

    def find_failure(self, *, tolerance_factor: float) -> Verdict | None:
        gain, standard_error = self._label_difference
        if gain < -_SIGNIFICANCE_STANDARD_ERRORS * standard_error:
            return Verdict.WORSE
        if self._estimate_gain() < -tolerance_factor * _MAX_LOSS:
            return Verdict.WORSE if gain < 0 else Verdict.DISAGREES
        shift = self._compute_mask_rate_shift(np.full(len(self._labels), fill_value=True))
        if not self._has_enough_labels:
            is_too_far = abs(shift.mean) > tolerance_factor * _MAX_SHIFT_WITHOUT_LABELS
            return Verdict.SHIFTS_RATE if is_too_far else None
        error_increase, standard_error = self._compute_rate_error_increase()
        if error_increase > tolerance_factor * (_MAX_RATE_ERROR_INCREASE + standard_error):
            return Verdict.RATE_ERROR
        is_confirmed = error_increase < -standard_error
        max_shift = tolerance_factor * _MAX_UNCONFIRMED_SHIFT + shift.standard_error
        return Verdict.SHIFTS_RATE if abs(shift.mean) > max_shift and not is_confirmed else None

    def get_passing_verdict(self) -> Verdict:
        if not self._has_enough_labels:
            return Verdict.AGREES
        if self._is_better:
            return Verdict.BETTER
        return Verdict.NOT_WORSE if self._label_difference.mean >= 0 else Verdict.AGREES

    def measure_gain(self) -> float:
        if self._has_enough_labels:
            return self._label_difference.mean
        _, group_indices = np.unique(self._groups, return_inverse=True)
        votes = np.zeros_like(self._baseline)
        np.add.at(votes, group_indices, self._baseline)
        consensus = votes.argmax(1)[group_indices]
        gains = (self._new == consensus).astype(int) - (self._old == consensus)
        return float(np.average(gains, weights=self._weights))

    def _compute_label_difference(self) -> PairedDifference:
        if not self._is_labeled.any():
            return PairedDifference(0, 0)
        return compute_paired_difference(
            improved=self._sum_weights(self._observed_gains > 0),
            regressed=self._sum_weights(self._observed_gains < 0),
            trials=self._sum_weights(self._is_labeled),
        )

    def _estimate_gain(self) -> float:
        """Return the posterior mean of the gain in accuracy over all the camera's faces.

        Review labels mostly uncertain faces. They must not vouch for changes of confident
        predictions, so the two strata are corrected separately. Changes of uncertain predictions
        are right or wrong at random, so few labels move their prior little, unless significant.
        """
        prior_gains = self._compute_prior_gains()
        total_gain = float(self._weights @ prior_gains)
        residuals = self._weights * (self._observed_gains - prior_gains)
        for is_in_stratum, prior_strength in (
            (self._is_confident, _WEAK_PRIOR_STRENGTH),
            (
                ~self._is_confident,
                _WEAK_PRIOR_STRENGTH if self._is_better else _STRONG_PRIOR_STRENGTH,
            ),
        ):
            is_changed = self._is_changed & is_in_stratum
            is_observed = is_changed & self._is_labeled
            observation_count = self._sum_weights(is_observed) + prior_strength
            correction = residuals[is_observed].sum() / observation_count
            total_gain += correction * self._sum_weights(is_changed)
        if not self._has_enough_labels:  # A small sample of crops can miss most changes.
            total_gain -= _UNLABELED_STANDARD_ERRORS * np.sqrt(self._weights @ prior_gains**2)
        return total_gain / float(self._weights.sum())

    def _compute_prior_gains(self) -> FloatArray:
        """Return each face's expected gain from -1 to 1, without regard to its label.

        Where the baseline is calibrated, its probabilities give that. A high error rate on a camera
        indicates a domain shift, in which an adapted model corrects some uncertain predictions.
        With neither labels nor a domain shift there is little to gain, so every change is a loss.
        A shift of probability counts too, because a sample may contain none of the faces it flips.
        """
        excess_error_rate = max(self._estimate_error_rate() - _IN_DOMAIN_ERROR_RATE, 0)
        if not (self._has_enough_labels or excess_error_rate):
            total_variation = np.abs(self._candidate - self._baseline).sum(1) / 2
            return np.asarray(-np.maximum(self._is_changed, total_variation))
        gains = self._baseline[np.arange(len(self._new)), self._new] - self._baseline.max(1)
        is_correctable = self._is_changed & ~self._is_confident
        if not is_correctable.any():
            return np.asarray(gains)
        fraction = _CORRECTABLE_FRACTION_WITHOUT_LABELS
        if self._has_enough_labels:
            fraction = _CORRECTABLE_FRACTION_WITH_LABELS
        excess_errors = excess_error_rate * self._weights.sum()
        mean_gain = np.average(gains[is_correctable], weights=self._weights[is_correctable])
        offset = fraction * excess_errors / self._sum_weights(is_correctable)
        offset = min(offset, _MAX_PRIOR_GAIN_PER_CHANGE - mean_gain)
        return np.asarray(gains + offset * is_correctable)

    def _estimate_error_rate(self) -> float:
        """Return the error rate that the baseline predicts, plus the excess that labels show."""
        error_probabilities = (1 - self._baseline.max(1)).clip(0)
        expected_count = self._weights @ (error_probabilities * self._is_labeled)
        actual_count = self._sum_weights(self._is_labeled & (self._old != self._labels))
        unexpected_count = max(actual_count - expected_count - np.sqrt(expected_count), 0)
        trial_count = self._sum_weights(self._is_labeled) + _STRONG_PRIOR_STRENGTH
        predicted_rate = np.average(error_probabilities, weights=self._weights)
        return float(predicted_rate + unexpected_count / trial_count)

    def _compute_rate_error_increase(self) -> PairedDifference:
        """Return how much farther the candidate's mask rate is from the labels' than before."""
        weights = self._weights * self._is_labeled
        old_errors = (self._old == Label.mask).astype(int) - (self._labels == Label.mask)
        old_error = float(np.average(old_errors, weights=weights))
        shift, standard_error = self._compute_mask_rate_shift(self._is_labeled)
        return PairedDifference(abs(old_error + shift) - abs(old_error), standard_error)

    def _compute_mask_rate_shift(self, is_selected: BoolArray) -> PairedDifference:
        is_changed = is_selected & self._is_changed
        return compute_paired_difference(
            improved=self._sum_weights(is_changed & (self._new == Label.mask)),
            regressed=self._sum_weights(is_changed & (self._old == Label.mask)),
            trials=self._sum_weights(is_selected),
        )

    def _sum_weights(self, is_selected: BoolArray) -> float:
        return float(self._weights[is_selected].sum())
