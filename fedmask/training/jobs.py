"""The job of `fedmask train`: from images to result files, resumably."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

from fedmask.common.filesystem import write_atomic
from fedmask.common.issues import IssueCollector
from fedmask.common.logging import logger
from fedmask.common.progress import open_progress_bar
from fedmask.common.schema import OMIT_IF_NONE, SchemaError, parse_as, to_dict
from fedmask.data.annotations import AnnotatedImage
from fedmask.models.devices import resolve_device
from fedmask.models.serialization import ModelFile
from fedmask.models.state import get_state
from fedmask.training.acceleration import retain_freed_memory
from fedmask.training.checkpoint import ArrayCheckpointer, compute_run_identity, prepare_result_path
from fedmask.training.config import TrainingJobConfig
from fedmask.training.families import ModelReport, create_family_handler
from fedmask.training.initialization import create_initial_network
from fedmask.training.provenance import RunProvenance, describe_run
from fedmask.training.tasks.base import Task
from fedmask.training.trainer import EpochResult, Trainer

MODEL_FILENAME = "model.safetensors"
METRICS_FILENAME = "metrics.json"
EPOCH_LOG_FILENAME = "epochs.jsonl"
CHECKPOINT_INTERVAL_SECONDS = 30


@dataclass(frozen=True)
class FitSummary:
    """How long the training loop ran, and the mean losses of its last epoch."""

    epochs: int
    steps: int
    seconds: float
    losses: dict[str, float]


@dataclass(frozen=True)
class TrainingResult(FitSummary, RunProvenance):
    """The content of `metrics.json`. `holdout` has the metrics on held-out faces, if any."""

    holdout: Annotated[ModelReport | None, OMIT_IF_NONE]


@dataclass(frozen=True)
class CalibratedTrainingResult(TrainingResult):
    """The result for a classifier. `temperature` is None if calibration changed nothing."""

    temperature: float | None


def run_training_job(
    images: Sequence[AnnotatedImage],
    output_directory: Path,
    config: TrainingJobConfig,
    issues: IssueCollector,
    *,
    checkpoint_interval_seconds: float = CHECKPOINT_INTERVAL_SECONDS,
) -> TrainingResult:
    """Train a model, and write `model.safetensors`, `metrics.json` and `epochs.jsonl`."""
    device = resolve_device(config.device)
    prepare_result_path(output_directory / MODEL_FILENAME)
    model_config, network = create_initial_network(config, images)
    provenance = describe_run(images, config, device)
    handler = create_family_handler(
        model_config, device, teacher_path=config.teacher, compile=config.compile, issues=issues
    )
    task, holdout = handler.create_job_task(network, images, config)
    checkpointer = create_checkpointer(output_directory, provenance, checkpoint_interval_seconds)
    summary = fit_task(task, config, checkpointer, output_directory / EPOCH_LOG_FILENAME)

    state = get_state(network)
    if calibration := handler.calibrate_state(state, holdout):
        state = calibration.state
    report = handler.evaluate_state(state, holdout) if len(holdout) else None
    result = TrainingResult(**vars(provenance), **vars(summary), holdout=report)
    if calibration:
        result = CalibratedTrainingResult(**vars(result), temperature=calibration.temperature)

    record = to_dict(result)
    ModelFile(model_config, state, record).save(output_directory / MODEL_FILENAME)
    checkpointer.finish_run(output_directory / METRICS_FILENAME, record)
    return result


def create_checkpointer(
    output_directory: Path, provenance: RunProvenance, interval_seconds: float
) -> ArrayCheckpointer:
    """Create a checkpointer that resumes only a run with the data and settings of `provenance`."""
    settings = provenance.settings | {"device": None}  # A run may resume on another device.
    identity = compute_run_identity(to_dict(provenance.data), settings)
    return ArrayCheckpointer(output_directory, identity, interval_seconds=interval_seconds)


def fit_task(
    task: Task, config: TrainingJobConfig, checkpointer: ArrayCheckpointer, epoch_log_path: Path
) -> FitSummary:
    """Train from the checkpoint if there is one, with a progress bar and periodic checkpoints."""
    retain_freed_memory()
    trainer = Trainer(task, config, config.seed)
    if checkpoint := checkpointer.load():
        trainer.load_checkpoint(checkpoint)
        logger.info("Resuming after epoch %d", trainer.completed_epochs)

    last_losses = _truncate_epoch_log(epoch_log_path, trainer.completed_epochs)
    with open_progress_bar("Training", 1) as update_progress:

        def on_step(progress: float) -> None:
            update_progress(progress, f"epoch {trainer.completed_epochs + 1}")

        for epoch in trainer.run_epochs(on_step):
            last_losses = epoch.losses
            _log_epoch(epoch, epoch_log_path)
            if checkpointer.is_due:
                checkpointer.save(trainer.create_checkpoint())
    return FitSummary(
        epochs=trainer.completed_epochs,
        steps=trainer.completed_steps,
        seconds=trainer.elapsed_seconds,
        losses=last_losses,
    )


def _truncate_epoch_log(epoch_log_path: Path, completed_epochs: int) -> dict[str, float]:
    """Keep one line for each epoch up to the checkpoint, and return the last one's losses."""
    if not epoch_log_path.exists():
        return {}
    epochs = {}
    for line in epoch_log_path.read_bytes().splitlines():
        with suppress(SchemaError):  # An interruption may have cut the line short.
            epoch = parse_as(EpochResult, line, epoch_log_path)
            epochs[epoch.number] = epoch
    kept_epochs = [epochs[number] for number in sorted(epochs) if number <= completed_epochs]
    write_atomic(epoch_log_path, "".join(f"{json.dumps(asdict(e))}\n" for e in kept_epochs))
    return kept_epochs[-1].losses if kept_epochs else {}


def _log_epoch(epoch: EpochResult, epoch_log_path: Path) -> None:
    terms = ", ".join(f"{name} {value:.4f}" for name, value in epoch.losses.items())
    logger.info("Epoch %d at %.0f s: %s", epoch.number, epoch.seconds, terms)
    with epoch_log_path.open("a") as file:
        print(json.dumps(asdict(epoch)), file=file)
