"""Comparing the shipped, published and tuned classifiers on the same held-out faces."""

import threading
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fedmask.common.arrays import BoolArray, FloatArray, IntArray
from fedmask.evaluation.intervals import (
    Z_95,
    Interval,
    compute_paired_difference,
    compute_wilson_interval,
)
from fedmask.federation.evaluation import compute_face_weights
from fedmask.vision.labels import Label
from fedmask_client.models.prediction import CropPredictor
from fedmask_client.storage.crops import CameraSample
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.live_model import SHIPPED_MODEL, LiveModel

MAX_COMPARED_GROUPS = 1000
"""The latest held-out tracks or images that are compared. It bounds the time of a request."""

type ModelKind = Literal["shipped", "federated", "tuned"]


@dataclass(frozen=True, kw_only=True)
class ModelScores:
    """One model's results, in which every track or image weighs the same.

    Attributes:
        accuracy: The fraction of faces that it classifies as labeled.
        accuracy_interval: The 95% interval of `accuracy`.
        gain: `accuracy` minus the shipped model's.
        gain_interval: The 95% interval of `gain`, from the faces on which the two differ.
        mask_rate: The fraction of the faces that it classifies as `mask`.
        recall: The accuracy on each class, by `Label` name; None for a class without faces.
    """

    accuracy: float
    accuracy_interval: Interval
    gain: float
    gain_interval: Interval
    mask_rate: float
    recall: dict[str, float | None]


@dataclass(frozen=True, kw_only=True)
class ComparedModel:
    """A model, the cameras that use it, and its `scores`, which are None without labels."""

    name: str
    kind: ModelKind
    cameras: list[str]
    scores: ModelScores | None


@dataclass(frozen=True, kw_only=True)
class ModelComparison:
    """Models on `face_count` faces of `group_count` tracks or images, and the labels' mask rate."""

    face_count: int
    group_count: int
    mask_rate: float | None
    models: list[ComparedModel]


class ModelComparer:
    """Scores a site's stored models on request. It caches predictions, and is thread-safe."""

    def __init__(self, directory: SiteDirectory) -> None:
        self._directory = directory
        self._crop_store = directory.open_crop_store()
        self._predictor = CropPredictor(directory.open_model_store())
        self._lock = threading.Lock()

    def compare_models(self, camera: str | None) -> ModelComparison:
        """Compare the models on the faces of `camera`, or on all of the site's for None.

        Raises:
            ConfigError: There is no such camera.
            DamagedModelError: A model cannot be read.
        """
        self._directory.live_model.check_camera_exists(camera)
        cameras_by_model = self._list_models()
        with self._lock:
            if camera is None:
                self._predictor.evict_unused_results()
                faces = self._crop_store.load_evaluation_faces(MAX_COMPARED_GROUPS)
            else:
                sample = CameraSample.EVALUATION
                faces = self._crop_store.load_camera_faces(camera, sample, MAX_COMPARED_GROUPS)
            predictions = {
                model: self._predictor.predict_probabilities(model, faces.crops).argmax(1)
                for model in cameras_by_model
            }
        weights = compute_face_weights(faces.group)
        scorer = _Scorer(faces.label, weights, predictions[SHIPPED_MODEL])
        models = [
            ComparedModel(
                name=model.name,
                kind=_get_kind(model),
                cameras=cameras,
                scores=scorer.score_predictions(predictions[model]) if len(faces) else None,
            )
            for model, cameras in cameras_by_model.items()
        ]
        return ModelComparison(
            face_count=len(faces),
            group_count=len(np.unique(faces.group)),
            mask_rate=scorer.compute_mean(faces.label == Label.mask) if len(faces) else None,
            models=models,
        )

    def _list_models(self) -> dict[LiveModel, list[str]]:
        """Return the shipped and each stored model, with the names of the cameras that use it."""
        repository = self._directory.live_model
        _, *selections = repository.get_selections().items()
        stored = sorted(
            repository.list_models(), key=lambda model: (model.is_tuned, -(model.version or 0))
        )
        return {
            model: [name for name, selection in selections if selection.model == model]
            for model in [SHIPPED_MODEL, *stored]
        }


class _Scorer:
    """Scores predictions of n faces against their (n,) labels and the shipped model's."""

    def __init__(self, labels: IntArray, weights: FloatArray, shipped: IntArray) -> None:
        self._labels = labels
        self._weights = weights
        self._is_shipped_correct = shipped == labels

    def compute_mean(self, values: BoolArray) -> float:
        return float(np.average(values, weights=self._weights))

    def score_predictions(self, predicted: IntArray) -> ModelScores:
        is_correct = predicted == self._labels
        trial_count = float(self._weights.sum())
        gain, standard_error = compute_paired_difference(
            improved=self._sum_weights(is_correct & ~self._is_shipped_correct),
            regressed=self._sum_weights(~is_correct & self._is_shipped_correct),
            trials=trial_count,
        )
        # The continuity correction keeps a few discordant faces from looking significant.
        margin = Z_95 * standard_error + 1 / trial_count
        return ModelScores(
            accuracy=self.compute_mean(is_correct),
            accuracy_interval=compute_wilson_interval(self._sum_weights(is_correct), trial_count),
            gain=gain,
            gain_interval=Interval(max(gain - margin, -1), min(gain + margin, 1)),
            mask_rate=self.compute_mean(predicted == Label.mask),
            recall={label.name: self._compute_recall(is_correct, label) for label in Label},
        )

    def _compute_recall(self, is_correct: BoolArray, label: Label) -> float | None:
        is_in_class = self._labels == label
        if not is_in_class.any():
            return None
        return self._sum_weights(is_correct & is_in_class) / self._sum_weights(is_in_class)

    def _sum_weights(self, is_selected: BoolArray) -> float:
        return float(self._weights[is_selected].sum())


def _get_kind(model: LiveModel) -> ModelKind:
    if model.is_tuned:
        return "tuned"
    return "shipped" if model == SHIPPED_MODEL else "federated"
