"""`fedmask search space=full`: train a supernet, search it, and compare the result, resumably."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from fedmask.common.errors import ConfigError, DataError
from fedmask.common.filesystem import write_atomic
from fedmask.common.issues import IssueCollector
from fedmask.common.logging import logger
from fedmask.common.schema import parse_as, to_dict
from fedmask.data.annotations import AnnotatedImage
from fedmask.data.face_crops import FaceCrops, load_face_crops
from fedmask.models.config import SrnetConfig
from fedmask.models.devices import resolve_device
from fedmask.models.serialization import ModelFile
from fedmask.models.state import get_state, set_state
from fedmask.search.comparison import (
    ArmName,
    ArmSummary,
    Trial,
    Verdict,
    compute_verdict,
    summarize_arms,
)
from fedmask.search.config import SEARCH_FILENAME, SearchJobConfig
from fedmask.search.latency import LatencyMeter
from fedmask.search.selection import Selection, select_architectures
from fedmask.search.space import SearchSpace
from fedmask.search.supernet import Supernet, SupernetTask
from fedmask.search.validation import ValidationSet
from fedmask.training.checkpoint import (
    ArrayCheckpointer,
    ModelCheckpointer,
    compute_run_identity,
    prepare_result_path,
)
from fedmask.training.families import ClassifierHandler
from fedmask.training.initialization import create_initial_network
from fedmask.training.jobs import (
    CHECKPOINT_INTERVAL_SECONDS,
    EPOCH_LOG_FILENAME,
    MODEL_FILENAME,
    fit_task,
)
from fedmask.training.provenance import RunProvenance, describe_run
from fedmask.training.tasks.base import Task
from fedmask.training.tasks.classification import ClassificationTask, Classifier, load_teacher

_HOLDOUT_SEED = 0  # As in `fedmask train`, so that both hold out the same images.
_VALIDATION_SEED = 1
_VALIDATION_FRACTION = 0.1
_MAX_VALIDATION_FACES = 512
_MIN_SPLIT_FACES = 2  # Batch normalization needs two examples.


@dataclass(frozen=True)
class FullSearchResult(RunProvenance):
    """The content of `search.json`. `architecture` and `kernels` are those of `searched`."""

    architecture: SrnetConfig
    kernels: list[int]
    comparison: list[ArmSummary]
    verdict: Verdict
    selection: Selection


class _FaceSplits(NamedTuple):
    """`training` is for trials, and consists of `supernet` and the images of `validation`."""

    training: FaceCrops
    supernet: FaceCrops
    validation: FaceCrops
    holdout: FaceCrops


def run_full_search(
    images: Sequence[AnnotatedImage],
    output_directory: Path,
    config: SearchJobConfig,
    issues: IssueCollector,
) -> FullSearchResult:
    """Search, and write `search.json`, `model.safetensors` and a directory for each trial."""
    device = resolve_device(config.device)
    prepare_result_path(output_directory / SEARCH_FILENAME)
    prepare_result_path(output_directory / MODEL_FILENAME)
    model_config, network = create_initial_network(config, images)
    if not isinstance(model_config, SrnetConfig) or model_config.bottleneck:
        raise ConfigError("space=full needs ResNet18's layout", "use model=srnet20, or its file")
    initial = ModelFile(model_config, get_state(network))
    splits = _split_faces(load_face_crops(images, issues), config.holdout_fraction)
    provenance = describe_run(images, config, device)
    space = SearchSpace(model_config, config.choices)
    return _FullSearch(config, initial, space, splits, provenance, output_directory, device).run()


def _split_faces(faces: FaceCrops, holdout_fraction: float) -> _FaceSplits:
    training, holdout = faces.split(holdout_fraction, seed=_HOLDOUT_SEED)
    fraction = min(_VALIDATION_FRACTION, _MAX_VALIDATION_FACES / max(len(training), 1))
    splits = _FaceSplits(training, *training.split(fraction, seed=_VALIDATION_SEED), holdout)
    if min(map(len, splits)) < _MIN_SPLIT_FACES:
        raise DataError(
            f"space=full: {faces.count_groups()} images give {len(splits.validation)} validation "
            f"and {len(holdout)} holdout faces, and each needs {_MIN_SPLIT_FACES}",
            "add labeled images",
        )
    return splits


class _FullSearch:
    """One run. Its checkpoint has the trained supernet, and the selection with finished trials."""

    def __init__(
        self,
        config: SearchJobConfig,
        initial: ModelFile,
        space: SearchSpace,
        splits: _FaceSplits,
        provenance: RunProvenance,
        output_directory: Path,
        device: torch.device,
    ) -> None:
        assert isinstance(initial.config, SrnetConfig)
        self._config = config
        self._initial = initial
        self._space = space
        self._splits = splits
        self._provenance = provenance
        self._output_directory = output_directory
        self._device = device
        self._teacher = load_teacher(config.teacher, device)
        self._supernet = Supernet(space, initial.config, initial.state)
        self._classifier = Classifier(space.reference, self._supernet, device)
        settings = provenance.settings | {"device": None}  # A run may resume on another device.
        identity = compute_run_identity(to_dict(provenance.data), settings)
        self._checkpointer = ModelCheckpointer(output_directory, identity, interval_seconds=0)

    def run(self) -> FullSearchResult:
        selection = self._load_or_create_selection()
        for index in range(self._config.trials.seed_count):
            for name, arm in selection.arms.items():
                if len(arm.trials) == index:
                    trial = self._run_trial(name, arm.architecture, self._config.seed + index)
                    selection.arms[name] = replace(arm, trials=(*arm.trials, trial))
                    self._save_checkpoint(selection)

        comparison = summarize_arms(selection.arms)
        architecture = selection.arms["searched"].architecture
        result = FullSearchResult(
            **vars(self._provenance),
            architecture=architecture,
            kernels=list(architecture.kernels),
            comparison=comparison,
            verdict=compute_verdict(comparison),
            selection=selection,
        )
        model_path = self._get_trial_directory("searched", self._config.seed) / MODEL_FILENAME
        write_atomic(self._output_directory / MODEL_FILENAME, model_path.read_bytes())
        self._checkpointer.finish_run(self._output_directory / SEARCH_FILENAME, to_dict(result))
        return result

    def _load_or_create_selection(self) -> Selection:
        checkpoint = self._checkpointer.load()
        if checkpoint:
            set_state(self._supernet, checkpoint.state)
            if checkpoint.provenance:
                return parse_as(Selection, checkpoint.provenance, self._checkpointer.path)
        meter = self._create_latency_meter()
        if not checkpoint:
            self._train_supernet()
        validation = ValidationSet(
            self._splits.validation,
            self._space.reference.size,
            self._config.augment,
            self._teacher or load_teacher(self._config.start, self._device),
            self._device,
        )
        compute_loss = partial(validation.compute_loss, self._supernet)
        selection = select_architectures(self._space, compute_loss, meter, self._config)
        self._save_checkpoint(selection)
        return selection

    def _create_latency_meter(self) -> LatencyMeter:
        """Create the meter, and reject a budget that is too low before any training."""
        meter = LatencyMeter(self._space.reference, self._splits.validation.get_source_images()[0])
        min_latency = meter.measure(self._space.get_smallest())
        if min_latency > self._config.latency_budget:
            raise ConfigError(
                f"latency_budget={self._config.latency_budget}: the smallest plain network has a "
                f"latency of {min_latency:.2f}",
                "raise it, or add lower choices.width_ratios or choices.size_ratios",
            )
        return meter

    def _train_supernet(self) -> None:
        logger.info("Training the supernet")
        task = ClassificationTask(
            self._classifier, self._splits.supernet, self._config.augment, teacher=self._teacher
        )
        supernet_task = SupernetTask(task, self._supernet, self._space)
        self._fit(supernet_task, self._config, self._output_directory / "supernet", None)
        self._save_checkpoint(None)

    def _run_trial(self, name: ArmName, architecture: SrnetConfig, seed: int) -> Trial:
        logger.info("Training the %s network with seed %d", name, seed)
        # The supernet has seldom trained the reference, which a `start` file already is.
        if self._config.start and name == "reference" and architecture == self._initial.config:
            state = self._initial.state
        else:
            state = self._supernet.extract_state(architecture)
        handler = ClassifierHandler(architecture, self._device, teacher_path=self._config.teacher)
        trials = self._config.trials
        task = handler.create_task(
            state, self._splits.training, self._config.augment, max_epoch_size=trials.epoch_size
        )
        recipe = replace(
            self._config, epochs=trials.epochs, learning_rate=trials.learning_rate, seed=seed
        )
        directory = self._get_trial_directory(name, seed)
        self._fit(task, recipe, directory, to_dict(architecture))

        state = handler.calibrate_state(get_state(task.network), self._splits.holdout).state
        report = handler.evaluate_state(state, self._splits.holdout)
        record = to_dict(self._provenance) | {"seed": seed, "holdout": to_dict(report)}
        ModelFile(architecture, state, record).save(directory / MODEL_FILENAME)
        return Trial(seed=seed, accuracy=report.accuracy, macro_f1=report.macro_f1)

    def _fit(self, task: Task, recipe: SearchJobConfig, directory: Path, variant: object) -> None:
        """Train with a checkpoint in `directory`. `variant` is JSON that its identity includes."""
        directory.mkdir(parents=True, exist_ok=True)
        identity = compute_run_identity(self._checkpointer.identity, variant)
        checkpointer = ArrayCheckpointer(
            directory, identity, interval_seconds=CHECKPOINT_INTERVAL_SECONDS
        )
        fit_task(task, recipe, checkpointer, directory / EPOCH_LOG_FILENAME)
        checkpointer.path.unlink(missing_ok=True)

    def _save_checkpoint(self, selection: Selection | None) -> None:
        progress = to_dict(selection) if selection else {}
        state = get_state(self._supernet)
        self._checkpointer.save(ModelFile(self._space.reference, state, progress))

    def _get_trial_directory(self, name: ArmName, seed: int) -> Path:
        return self._output_directory / "trials" / f"{name}-{seed}"
