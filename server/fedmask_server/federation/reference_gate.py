"""The server's own check of a candidate, which no site can influence."""

import math
from typing import NamedTuple

import numpy as np

from fedmask.common.arrays import FloatArray, IntArray, StateDict
from fedmask.common.hashing import compute_sha256
from fedmask.common.logging import logger
from fedmask.evaluation.intervals import compute_paired_difference
from fedmask.models.config import ClassifierConfig, FederatedModelConfig
from fedmask.models.interpolation import interpolate_weights
from fedmask.models.serialization import serialize_state
from fedmask.vision.labels import Label
from fedmask_server.federation.reference_sets import ReferenceSet
from fedmask_server.federation.state import ServerState

_INVALID_PREDICTION = -1
_MIN_BALANCED_ACCURACY = 0.55  # A constant answer reaches 0.5 on two classes.
_MASK_RATE_TOLERANCE = 0.005  # in addition to the accuracy's
_DRIFT_UNDERSHOOT = 0.95  # guarantees that the search for the limit ends


class ReferenceVerdict(NamedTuple):
    """The weights that were checked last, and why they failed if they did.

    The accuracies, theirs and the published model's, are on the first reference set.
    """

    weights: StateDict
    accuracy: float
    published_accuracy: float
    rejection: str | None


class ReferenceGate:
    """Compares candidates with the published model and with the starting model.

    Args:
        starting_weights: The second baseline, which keeps small losses from accumulating.
        margin: The loss of accuracy that is allowed.
        limit_drift: Whether a set's `max_drift` applies. An adapter has too few parameters to
            forget much, so only the training of all parameters needs it.
    """

    def __init__(
        self, starting_weights: StateDict, margin: float, *, limit_drift: bool = False
    ) -> None:
        self._should_limit_drift = limit_drift
        self._starting_weights = starting_weights
        self._margin = margin
        self._log_probabilities: dict[tuple[ReferenceSet, str], FloatArray] = {}

    def check_candidate(
        self, state: ServerState, candidate: StateDict, reference_sets: list[ReferenceSet]
    ) -> ReferenceVerdict:
        """Check `candidate`, and if it fails, the point halfway from the published model to it."""
        verdict = self._check_weights(state, candidate, reference_sets)
        if verdict.rejection:
            halfway = interpolate_weights(state.published, candidate, 0.5)
            verdict = self._check_weights(state, halfway, reference_sets)
        if self._should_limit_drift and not verdict.rejection:
            limited = verdict.weights
            for reference in reference_sets:
                limited = self._limit_drift(state, limited, reference)
            verdict = self._check_weights(state, limited, reference_sets)
        # Only these models can be the baselines of the next round.
        retained = (self._starting_weights, state.published, verdict.weights)
        digests = {_compute_digest(weights) for weights in retained}
        self._log_probabilities = {
            (reference, digest): values
            for (reference, digest), values in self._log_probabilities.items()
            if reference in reference_sets and digest in digests
        }
        return verdict

    def _limit_drift(
        self, state: ServerState, candidate: StateDict, reference: ReferenceSet
    ) -> StateDict:
        """Move `candidate` toward the start until it is within `reference.max_drift`.

        A published model that has already drifted further sets the limit, so none of it is undone.
        """
        start = self._predict_labels(state.model_config, self._starting_weights, reference)
        if reference.max_drift is None or _is_near_chance(reference.faces.label, start):
            return candidate

        def measure_drift(weights: StateDict) -> float:
            before, after = (
                self._predict_log_probabilities(state.model_config, model, reference)
                for model in (self._starting_weights, weights)
            )
            return float((np.exp(before) * (before - after)).sum(1).mean())

        max_drift = max(reference.max_drift, measure_drift(state.published))
        fraction = 1.0
        limited = candidate
        while (drift := measure_drift(limited)) > max_drift:
            # The divergence is about quadratic in the distance.
            fraction *= _DRIFT_UNDERSHOOT * math.sqrt(max_drift / drift)
            limited = interpolate_weights(self._starting_weights, candidate, fraction)
        if fraction < 1:
            logger.info(
                "The candidate keeps %.0f%% of its distance from the starting model, because %s "
                "cannot check more; `fedmask server add-data` removes this limit",
                100 * fraction,
                reference.name,
            )
        return limited

    def _check_weights(
        self, state: ServerState, weights: StateDict, reference_sets: list[ReferenceSet]
    ) -> ReferenceVerdict:
        accuracies = []
        rejection = None
        for reference in reference_sets:
            candidate, published, start = (
                self._predict_labels(state.model_config, model, reference)
                for model in (weights, state.published, self._starting_weights)
            )
            labels = reference.faces.label
            accuracies.append(
                (float(np.mean(candidate == labels)), float(np.mean(published == labels)))
            )
            rejection = rejection or find_reference_regression(
                reference, self._margin, candidate=candidate, published=published, start=start
            )
        return ReferenceVerdict(weights, *accuracies[0], rejection)

    def _predict_labels(
        self, model_config: FederatedModelConfig, weights: StateDict, reference: ReferenceSet
    ) -> IntArray:
        values = self._predict_log_probabilities(model_config, weights, reference)
        return np.where(np.isfinite(values).all(1), values.argmax(1), _INVALID_PREDICTION)

    def _predict_log_probabilities(
        self, model_config: FederatedModelConfig, weights: StateDict, reference: ReferenceSet
    ) -> FloatArray:
        key = (reference, _compute_digest(weights))
        if key not in self._log_probabilities:
            self._log_probabilities[key] = _run_classifier(model_config, weights, reference)
        return self._log_probabilities[key]


def find_reference_regression(
    reference: ReferenceSet,
    margin: float,
    *,
    candidate: IntArray,
    published: IntArray,
    start: IntArray,
) -> str | None:
    """Describe how the candidate is worse, given three models' (n,) predictions, or return None.

    A published model that is already too far behind the start may be replaced by any model that
    is no worse. If neither baseline does better than chance, there is nothing to lose.
    """
    labels = reference.faces.label
    if _is_near_chance(labels, published) and _is_near_chance(labels, start):
        logger.warning(
            "The published model is near chance on %s, which therefore cannot detect a regression",
            reference.name,
        )
        return None
    tolerance = margin + reference.tolerance
    if regression := _describe_regression(labels, candidate, published, tolerance):
        return f"on {reference.name}, {regression} than the published model's"
    regression = _describe_regression(labels, candidate, start, tolerance)
    is_no_worse = np.sum(candidate == labels) >= np.sum(published == labels) and (
        _compute_mask_rate_error(labels, candidate) <= _compute_mask_rate_error(labels, published)
    )
    if regression and not is_no_worse:
        return f"on {reference.name}, {regression} than the starting model's"
    return None


def _describe_regression(
    labels: IntArray, candidate: IntArray, baseline: IntArray, tolerance: float
) -> str | None:
    """Compare two models. One standard error is allowed too, so that a small set is usable."""
    difference = compute_paired_difference(
        improved=int(np.sum((candidate == labels) & (baseline != labels))),
        regressed=int(np.sum((candidate != labels) & (baseline == labels))),
        trials=len(labels),
    )
    allowance = tolerance + min(difference.standard_error, 2 / len(labels))
    if -difference.mean > allowance:
        return f"accuracy is {-100 * difference.mean:.1f} points lower"
    shift = _compute_mask_rate_error(labels, candidate) - _compute_mask_rate_error(labels, baseline)
    if shift > allowance + _MASK_RATE_TOLERANCE:
        return f"the error of the mask rate is {100 * shift:.1f} points higher"
    return None


def _compute_mask_rate_error(labels: IntArray, predictions: IntArray) -> float:
    return abs(np.sum(predictions == Label.mask) - np.sum(labels == Label.mask)) / len(labels)


def _is_near_chance(labels: IntArray, predictions: IntArray) -> bool:
    recalls = [np.mean(predictions[labels == label] == label) for label in np.unique(labels)]
    return bool(np.mean(recalls) < _MIN_BALANCED_ACCURACY)


def _compute_digest(weights: StateDict) -> str:
    return compute_sha256(serialize_state(weights))


def _run_classifier(
    model_config: FederatedModelConfig, weights: StateDict, reference: ReferenceSet
) -> FloatArray:
    # ruff: noqa: PLC0415 - torch would delay the start of the server by seconds
    import torch

    from fedmask.models.factory import restore_network
    from fedmask.training.tasks.classification import Classifier

    assert isinstance(model_config, ClassifierConfig)
    network = restore_network(model_config, weights)
    classifier = Classifier(model_config, network, torch.device("cpu"))
    logits = classifier.compute_logits(reference.faces.crops)
    return torch.from_numpy(logits).log_softmax(1).numpy()
