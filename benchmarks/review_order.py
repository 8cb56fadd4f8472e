"""The accuracy that a site gains from its first labels, in review order and in random order.

python -m benchmarks.review_order MODEL POOL TEST

MODEL must not have been trained on the source of POOL and TEST. Each face represents one track.
"""

from dataclasses import replace
from enum import StrEnum, auto
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import typer
from scipy.special import softmax

from benchmarks.datasets import load_evaluation_crops
from benchmarks.reporting import compute_standard_error
from fedmask.common.arrays import FloatArray, ImageArray, StateDict
from fedmask.data.face_crops import FaceCrops
from fedmask.models.config import SrnetConfig
from fedmask.models.serialization import ModelFile
from fedmask.training.families import ClassifierHandler
from fedmask.vision.labels import UNLABELED
from fedmask_client.models.fine_tuning import fine_tune_classifier
from fedmask_client.models.gate import compare_models
from fedmask_client.models.local_trainer import LocalTrainer
from fedmask_client.storage.crops import MAX_PSEUDO_LABEL_UNCERTAINTY
from fedmask_client.storage.tracks import compute_margin_uncertainty

_LABEL_COUNTS = (100, 300)
_GATE_UNLABELED_COUNT = 600
_HOLDOUT_STRIDE = 5  # A site holds out one labeled track in five.


class LabelingOrder(StrEnum):
    """Which faces are labeled first. `REVIEW` is by falling margin uncertainty."""

    REVIEW = auto()
    RANDOM = auto()


class AccuracyGain(NamedTuple):
    """Percentage points gained by the fine-tuned model, and by the model that the site selects."""

    tuned: float
    selected: float


class LabelingExperiment:
    """Simulates labeling a part of `pool`, fine-tuning `model`, and the site's model selection."""

    def __init__(self, model: ModelFile, pool: FaceCrops, test_faces: FaceCrops) -> None:
        assert isinstance(model.config, SrnetConfig), "sites fine-tune only SRNet"
        self._model = model
        self._pool = pool
        self._test_faces = test_faces
        self._trainer = LocalTrainer(torch.device("cpu"))
        self._handler = ClassifierHandler(model.config, self._trainer.device)
        probabilities = self._predict_probabilities(model.state, pool.crops)
        self._uncertainty = compute_margin_uncertainty(probabilities)
        self._pseudo_labeled_pool = replace(pool, label=probabilities.argmax(1))
        self.initial_accuracy = self._compute_accuracy(model.state, test_faces)

    def measure_gain(self, order: LabelingOrder, label_count: int, seed: int) -> AccuracyGain:
        """Label the first `label_count` faces in `order`, and return the gain in test accuracy."""
        rng = np.random.default_rng(seed)
        if order is LabelingOrder.REVIEW:
            ranking = np.argsort(-self._uncertainty)
        else:
            ranking = np.argsort(rng.random(len(self._pool)))
        labeled = self._pool[ranking[:label_count]]
        is_held_out = rng.permutation(label_count) % _HOLDOUT_STRIDE == 0
        training_faces = labeled[~is_held_out]
        holdout = labeled[is_held_out]

        unlabeled_indices = ranking[label_count:]
        is_confident = self._uncertainty[unlabeled_indices] < MAX_PSEUDO_LABEL_UNCERTAINTY
        confident_indices = rng.permutation(unlabeled_indices[is_confident])
        pseudo_labeled = self._pseudo_labeled_pool[confident_indices[: len(training_faces)]]

        state = fine_tune_classifier(
            self._trainer, self._model, training_faces, pseudo_labeled, seed
        )
        gain = 100 * (self._compute_accuracy(state, self._test_faces) - self.initial_accuracy)
        unlabeled = self._pool[rng.permutation(unlabeled_indices)[:_GATE_UNLABELED_COUNT]]
        crops = np.concatenate([holdout.crops, unlabeled.crops])
        decision = compare_models(
            baseline=self._predict_probabilities(self._model.state, crops),
            candidate=self._predict_probabilities(state, crops),
            labels=np.concatenate([holdout.label, np.full(len(unlabeled), UNLABELED)]),
            groups=np.arange(len(crops)),
        )
        is_selected = decision.is_accepted and decision.measured_gain > 0
        return AccuracyGain(tuned=gain, selected=gain if is_selected else 0)

    def _compute_accuracy(self, state: StateDict, faces: FaceCrops) -> float:
        return float(self._handler.compute_correct_mask(state, faces).mean())

    def _predict_probabilities(self, state: StateDict, crops: ImageArray) -> FloatArray:
        return np.asarray(softmax(self._handler.load_classifier(state).compute_logits(crops), 1))


def format_mean(values: list[float]) -> str:
    """Format the mean of `values` with its standard error."""
    return f"{np.mean(values):+.1f} ± {compute_standard_error(values):.1f}"


def main(model_path: Path, pool_root: Path, test_root: Path, seeds: int = 5) -> None:
    """Print the gain from 100 and 300 labels in each order, averaged over the seeds."""
    pool = load_evaluation_crops(pool_root)
    test_faces = load_evaluation_crops(test_root)
    experiment = LabelingExperiment(ModelFile.load(model_path), pool, test_faces)
    print(f"{experiment.initial_accuracy:.1%} of {len(test_faces)} faces before.", end=" ")
    print("Points gained, with standard errors:")
    for label_count, order in product(_LABEL_COUNTS, LabelingOrder):
        gains = [experiment.measure_gain(order, label_count, seed) for seed in range(seeds)]
        tuned = format_mean([gain.tuned for gain in gains])
        selected = format_mean([gain.selected for gain in gains])
        print(f"{label_count} labels, {order}: tuned {tuned}, selected {selected}", flush=True)


if __name__ == "__main__":
    typer.run(main)
