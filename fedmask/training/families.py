"""The operations that differ between model families, behind one interface.

Jobs, clients and the simulator use a `FamilyHandler`, and never branch on a model's type.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol, override

import numpy as np
import torch
from torch import nn

from fedmask.common.arrays import BoolArray, StateDict
from fedmask.common.errors import ConfigError
from fedmask.common.issues import IssueCollector, log_issue
from fedmask.data.annotations import AnnotatedImage
from fedmask.data.decoding import decode_images
from fedmask.data.face_crops import FaceCrops
from fedmask.evaluation.categories import ImageResult
from fedmask.evaluation.classification import ClassificationReport, compute_classification_report
from fedmask.evaluation.detection import (
    DetectionReport,
    compute_detection_report,
    compute_recalled_mask,
)
from fedmask.inference.torch_runtime import InferenceModule, TorchNetwork
from fedmask.models.config import ClassifierConfig, DetectionModelConfig, ModelConfig
from fedmask.models.factory import build_network, load_network, restore_network
from fedmask.models.family import ModelFamily
from fedmask.models.state import get_state, set_state
from fedmask.training.config import AugmentationConfig, TrainingJobConfig
from fedmask.training.tasks.base import Task
from fedmask.training.tasks.classification import ClassificationTask, Classifier, load_teacher
from fedmask.training.tasks.detection import DetectionTask


@dataclass(frozen=True, kw_only=True)
class DetectionModelReport(DetectionReport):
    """Detection metrics, with the mean of `FamilyHandler.compute_correct_mask` as `accuracy`."""

    accuracy: float


ModelReport = ClassificationReport | DetectionModelReport


class Calibration(NamedTuple):
    """Calibrated weights. If no temperature could be fitted, it is None and they are unchanged."""

    state: StateDict
    temperature: float | None


class FamilyHandler(Protocol):
    """Trains and evaluates weights of one architecture. Each thread needs its own handler.

    Methods that take a `state` raise `StateMismatchError` if it does not match the architecture.
    """

    @property
    def config(self) -> ModelConfig:
        """The architecture."""

    def create_task(
        self,
        state: StateDict,
        faces: FaceCrops,
        augment: AugmentationConfig,
        *,
        max_epoch_size: int | None = None,
    ) -> Task:
        """Create a task that trains `state` on `faces`. It is valid until the handler's next call.

        A classifier uses at most `max_epoch_size` crops per epoch. A detection model uses all the
        source images of `faces`.
        """

    def create_job_task(
        self, network: nn.Module, images: Sequence[AnnotatedImage], job_config: TrainingJobConfig
    ) -> tuple[Task, FaceCrops]:
        """Create a task that trains `network` on `images`. Return it with the held-out faces."""

    def compute_correct_mask(self, state: StateDict, faces: FaceCrops) -> BoolArray:
        """Return whether `state` gets each face right.

        For a detection model, the mask covers all the faces of the source images of `faces`.
        """

    def evaluate_state(self, state: StateDict, faces: FaceCrops) -> ModelReport:
        """Compute the metrics of `state` on at least one face."""

    def calibrate_state(self, state: StateDict, faces: FaceCrops) -> Calibration | None:
        """Calibrate `state` on unseen `faces`, or return None if the family has no calibration."""


class ClassifierHandler(FamilyHandler):
    """Handles a classifier. All calls reuse one network, which is slow to build and to compile."""

    def __init__(
        self,
        config: ClassifierConfig,
        device: torch.device,
        *,
        teacher_path: Path | None = None,
        compile: bool = False,
        issues: IssueCollector | None = None,
    ) -> None:
        self._config = config
        self._device = device
        self._compile = compile
        self._issues = issues or IssueCollector(log_issue)
        self._teacher = load_teacher(teacher_path, device, compile=compile)
        self._classifier: Classifier | None = None

    @property
    @override
    def config(self) -> ClassifierConfig:
        return self._config

    def load_classifier(self, state: StateDict) -> Classifier:
        """Copy `state` into the handler's network, and return that network."""
        classifier = self._classifier or self._adopt_network(build_network(self._config))
        set_state(classifier.network, state)
        return classifier

    @override
    def create_task(
        self,
        state: StateDict,
        faces: FaceCrops,
        augment: AugmentationConfig,
        *,
        max_epoch_size: int | None = None,
    ) -> ClassificationTask:
        student = self.load_classifier(state)
        return ClassificationTask(
            student, faces, augment, teacher=self._teacher, max_epoch_size=max_epoch_size
        )

    @override
    def create_job_task(
        self, network: nn.Module, images: Sequence[AnnotatedImage], job_config: TrainingJobConfig
    ) -> tuple[ClassificationTask, FaceCrops]:
        # These modules load SciPy.
        from fedmask.training.calibration import add_logit_offsets  # noqa: PLC0415
        from fedmask.training.classifier_data import load_classifier_data  # noqa: PLC0415

        student = self._adopt_network(network)
        if job_config.logit_offsets:
            add_logit_offsets(student, job_config.logit_offsets)
        faces, supervision, holdout = load_classifier_data(
            images, job_config, student, self._issues
        )
        task = ClassificationTask(
            student, faces, job_config.augment, teacher=self._teacher, supervision=supervision
        )
        return task, holdout

    @override
    def compute_correct_mask(self, state: StateDict, faces: FaceCrops) -> BoolArray:
        logits = self.load_classifier(state).compute_logits(faces.crops)
        return np.asarray(logits.argmax(1) == faces.label)

    @override
    def evaluate_state(self, state: StateDict, faces: FaceCrops) -> ClassificationReport:
        from scipy.special import softmax  # noqa: PLC0415 - a site does not need SciPy

        logits = self.load_classifier(state).compute_logits(faces.crops)
        return compute_classification_report(faces.label, softmax(logits, axis=1))

    @override
    def calibrate_state(self, state: StateDict, faces: FaceCrops) -> Calibration:
        from fedmask.training.calibration import calibrate_classifier  # noqa: PLC0415 - loads SciPy

        classifier = self.load_classifier(state)
        temperature = calibrate_classifier(classifier, faces)
        return Calibration(get_state(classifier.network), temperature)

    def _adopt_network(self, network: nn.Module) -> Classifier:
        self._classifier = Classifier(self._config, network, self._device, compile=self._compile)
        return self._classifier


class DetectionHandler(FamilyHandler):
    """Handles a locator or a detector. Each call builds a network, since inference modifies it."""

    def __init__(
        self,
        config: DetectionModelConfig,
        device: torch.device,
        *,
        teacher_path: Path | None = None,
        compile: bool = False,
        issues: IssueCollector | None = None,
    ) -> None:
        self._config = config
        self._device = device
        self._compile = compile
        self._issues = issues or IssueCollector(log_issue)
        self._predicts_classes = config.family is ModelFamily.DETECTOR
        self._teacher: nn.Module | None = None
        if teacher_path:
            _, self._teacher = load_network(teacher_path)

    @property
    @override
    def config(self) -> DetectionModelConfig:
        return self._config

    @override
    def create_task(
        self,
        state: StateDict,
        faces: FaceCrops,
        augment: AugmentationConfig,
        *,
        max_epoch_size: int | None = None,
    ) -> DetectionTask:
        network = restore_network(self._config, state)
        return self._create_detection_task(network, faces.get_source_images(), augment)

    @override
    def create_job_task(
        self, network: nn.Module, images: Sequence[AnnotatedImage], job_config: TrainingJobConfig
    ) -> tuple[DetectionTask, FaceCrops]:
        if (
            job_config.needs_supervision
            or job_config.hard_negative_count
            or job_config.logit_offsets
        ):
            raise ConfigError(
                "two_class, non_faces, label_errors, extra_incorrect, hard_negatives and "
                f"logit_offsets apply to a classifier, not a {self._config.family}"
            )
        no_holdout = FaceCrops.concatenate([])
        return self._create_detection_task(network, images, job_config.augment), no_holdout

    @override
    def compute_correct_mask(self, state: StateDict, faces: FaceCrops) -> BoolArray:
        return self._compute_recalled_mask(self._detect_faces(state, faces))

    @override
    def evaluate_state(self, state: StateDict, faces: FaceCrops) -> DetectionModelReport:
        results = self._detect_faces(state, faces)
        report = compute_detection_report(results, by_class=self._predicts_classes)
        accuracy = float(self._compute_recalled_mask(results).mean())
        return DetectionModelReport(**vars(report), accuracy=accuracy)

    @override
    def calibrate_state(self, state: StateDict, faces: FaceCrops) -> None:
        return None

    def _create_detection_task(
        self, network: nn.Module, images: Sequence[AnnotatedImage], augment: AugmentationConfig
    ) -> DetectionTask:
        return DetectionTask(
            self._config,
            network,
            images,
            augment,
            self._device,
            self._issues,
            teacher=self._teacher,
            compile=self._compile,
        )

    def _detect_faces(self, state: StateDict, faces: FaceCrops) -> list[ImageResult]:
        # These modules load ONNX Runtime, which training does not need.
        from fedmask.evaluation.evaluator import EVALUATION_MIN_SCORE  # noqa: PLC0415
        from fedmask.inference.localization import locate_faces  # noqa: PLC0415

        module = InferenceModule(self._config, restore_network(self._config, state))
        network = TorchNetwork(module, self._device)
        return [
            (image, locate_faces(network, bgr, side=None, min_score=EVALUATION_MIN_SCORE))
            for image, bgr in decode_images(faces.get_source_images(), "Evaluating", self._issues)
        ]

    def _compute_recalled_mask(self, results: Sequence[ImageResult]) -> BoolArray:
        masks = [
            compute_recalled_mask(image, detections, by_class=self._predicts_classes)
            for image, detections in results
        ]
        return np.concatenate(masks) if masks else np.empty(0, bool)


def create_family_handler(
    config: ModelConfig,
    device: torch.device,
    *,
    teacher_path: Path | None = None,
    compile: bool = False,
    issues: IssueCollector | None = None,
) -> FamilyHandler:
    """Create the handler for the architecture `config`. Keep it for as long as that is the same.

    Args:
        config: The architecture.
        device: Where to train and evaluate.
        teacher_path: A model file that the handler's tasks distill from.
        compile: Whether training uses `torch.compile`.
        issues: Receives the errors of unreadable images. By default they are only logged.
    """
    if config.family is ModelFamily.CLASSIFIER:
        return ClassifierHandler(
            config, device, teacher_path=teacher_path, compile=compile, issues=issues
        )
    return DetectionHandler(
        config, device, teacher_path=teacher_path, compile=compile, issues=issues
    )
