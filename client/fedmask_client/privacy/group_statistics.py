"""Exact statistics to which each group contributes independently, also when it causes an error."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from fedmask.common.arrays import BoolArray, IntArray
from fedmask.common.logging import logger
from fedmask.data.face_crops import FaceCrops
from fedmask.federation.adapter import GradientSum
from fedmask.federation.evaluation import EvaluationTable, count_outcomes
from fedmask.training.tasks.classification import Classifier
from fedmask.vision.labels import UNLABELED

# A lower one reinforces the model's bias under a difficult condition.
_MIN_PSEUDO_LABEL_PROBABILITY = 0.95


def add_pseudo_labels(faces: FaceCrops, classifier: Classifier) -> FaceCrops:
    """Label each unlabeled track by its first crop, the clearest, if that prediction is confident.

    `classifier` must be public. Through the predictions of a locally tuned model, one labeled face
    could change the contributions of many tracks.
    """
    labels = faces.label.copy()

    def label_track(indices: IntArray) -> None:
        if (labels[indices] != UNLABELED).any():
            return
        with np.errstate(all="ignore"):  # NaN is not confident.
            probabilities = softmax(classifier.compute_logits(faces.crops[indices[:1]])[0])
        if probabilities.max() >= _MIN_PSEUDO_LABEL_PROBABILITY:
            labels[indices] = probabilities.argmax()

    _apply_to_groups(label_track, faces)
    return replace(faces, label=labels)


def sum_gradients(compute: Callable[[FaceCrops], GradientSum], faces: FaceCrops) -> GradientSum:
    """Return `compute(faces)`, or if that fails, the sum over the groups for which it succeeds."""
    try:
        return compute(faces)
    except Exception:  # noqa: BLE001 - one group must not remove the others from the sum
        parts = [compute(faces[:0])]
    parts += _apply_to_groups(lambda indices: compute(faces[indices]), faces)
    gradient = np.sum([part.gradient for part in parts], axis=0)
    return GradientSum(gradient, sum(part.group_count for part in parts))


def tabulate_outcomes(
    faces: FaceCrops, *, candidate: Classifier, published: Classifier
) -> EvaluationTable:
    """Compare two classifiers on labeled `faces`."""

    def tabulate_group(indices: IntArray) -> EvaluationTable:
        group = faces[indices]
        return count_outcomes(
            candidate=_compute_correct_mask(candidate, group),
            published=_compute_correct_mask(published, group),
            groups=group.group,
        )

    tables = [EvaluationTable(), *_apply_to_groups(tabulate_group, faces)]
    return EvaluationTable(*np.sum(tables, axis=0).tolist())


def _compute_correct_mask(classifier: Classifier, faces: FaceCrops) -> BoolArray:
    return np.asarray(classifier.compute_logits(faces.crops).argmax(1) == faces.label)


def _apply_to_groups[T](function: Callable[[IntArray], T], faces: FaceCrops) -> list[T]:
    """Call `function` with each group's indices. Return the results of the calls that succeed."""
    results = []
    errors = []
    for group in np.unique(faces.group):
        try:
            results.append(function(np.flatnonzero(faces.group == group)))
        except Exception as error:  # noqa: BLE001 - any error may depend on the group's pixels
            errors.append(repr(error))
    if errors:
        logger.error("%d tracks or images contribute nothing: %s", len(errors), errors[0])
    return results
