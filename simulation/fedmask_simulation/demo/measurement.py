"""The accuracy of the published models on the demo's test set."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from pydantic import Field

from fedmask.common.arrays import FloatArray
from fedmask.data.face_crops import FaceCrops
from fedmask.evaluation.intervals import (
    Z_95,
    Interval,
    compute_paired_difference,
    compute_wilson_interval,
)
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.models.config import ClassifierConfig
from fedmask.models.factory import restore_network
from fedmask.models.serialization import ModelFile
from fedmask.training.tasks.classification import Classifier


@dataclass(frozen=True)
class Estimate:
    """An accuracy or a difference of two, with its 95% interval."""

    value: float
    interval: Interval


@dataclass(frozen=True, kw_only=True)
class AccuracyHistory:
    """The published model's accuracy at the start and after each round, and its total change."""

    by_round: list[Estimate]
    change: Estimate


@dataclass(frozen=True, kw_only=True)
class DemoMeasurements:
    """The contents of `results.json`.

    Attributes:
        epsilon_by_site: What each site's ledger has spent; None in `full_model`, without a bound.
    """

    is_sample: Annotated[bool, Field(serialization_alias="sample")]
    test_image_count: Annotated[int, Field(serialization_alias="test_images")]
    infrared: AccuracyHistory
    daylight: AccuracyHistory
    privacy_mode: PrivacyMode
    delta: float | None
    epsilon_by_site: Annotated[dict[str, float | None], Field(serialization_alias="epsilon")]

    def format_privacy(self) -> str:
        """Return one line with the most that any site has spent."""
        epsilons = [value for value in self.epsilon_by_site.values() if value is not None]
        if not epsilons:
            return f"privacy.mode={self.privacy_mode}: no differential privacy"
        return f"epsilon spent: at most {max(epsilons):.2f} per image, at delta {self.delta:g}"


def compute_logits(model: ModelFile, faces: FaceCrops) -> FloatArray:
    """Return the (n, 3) logits of a classifier."""
    assert isinstance(model.config, ClassifierConfig)
    network = restore_network(model.config, model.state)
    return Classifier(model.config, network, torch.device("cpu")).compute_logits(faces.crops)


def measure_accuracy(logits_by_round: Sequence[FloatArray], faces: FaceCrops) -> AccuracyHistory:
    """Score the starting model's and each round's logits.

    An image is one trial, whatever its number of faces, because their errors are correlated.
    """
    _, image_indices, face_counts = np.unique(faces.group, return_inverse=True, return_counts=True)
    image_count = len(face_counts)
    scores = [
        np.bincount(image_indices, logits.argmax(1) == faces.label) / face_counts
        for logits in logits_by_round
    ]
    differences = scores[-1] - scores[0]
    change = compute_paired_difference(
        improved=float(differences.clip(min=0).sum()),
        regressed=float(-differences.clip(max=0).sum()),
        trials=image_count,
    )
    # Without any discordant image the standard error is 0, which would claim certainty.
    half_width = Z_95 * max(change.standard_error, 1 / image_count)
    return AccuracyHistory(
        by_round=[
            Estimate(float(score.mean()), compute_wilson_interval(float(score.sum()), image_count))
            for score in scores
        ],
        change=Estimate(
            change.mean,
            Interval(max(change.mean - half_width, -1), min(change.mean + half_width, 1)),
        ),
    )
