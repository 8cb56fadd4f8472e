"""Training throughput on a GPU, compared with a plain eager loop over the same network and losses.

python -m benchmarks.gpu_training DATA [KEY=VALUE]...
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Protocol, override

import numpy as np
import torch
import typer
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, IterableDataset

from benchmarks.datasets import create_issue_logger, read_images
from fedmask.common.prefetch import WORKER_COUNT
from fedmask.config.loader import load_config
from fedmask.data.annotations import AnnotatedImage
from fedmask.data.face_crops import load_face_crops
from fedmask.models.config import DetectionModelConfig
from fedmask.models.devices import resolve_device
from fedmask.models.factory import build_network
from fedmask.models.family import ModelFamily
from fedmask.training.augmentation.crops import CropAugmenter
from fedmask.training.augmentation.detection_batches import (
    DetectionBatchGenerator,
    DetectionTargets,
)
from fedmask.training.augmentation.parameters import CropAugmentation, MosaicAugmentation
from fedmask.training.config import TrainingJobConfig
from fedmask.training.families import create_family_handler
from fedmask.training.tasks.base import count_batches
from fedmask.training.tasks.detection import DetectionTask
from fedmask.training.trainer import StepCallback, Trainer
from fedmask_server.federation.initialization import create_starting_model
from fedmask_server.federation.state import ServerState
from fedmask_simulation.config import SimulationConfig
from fedmask_simulation.federation.partitioning import partition_faces
from fedmask_simulation.federation.runner import run_federation

_CPU = torch.device("cpu")
_WARM_UP_STEPS = 48  # This exceeds the number of batches that the DataLoader prefetches.

type Batch = tuple[Tensor, ...]
"""uint8 images, followed by the target tensors."""


class BaselineTask(Protocol):
    """The parts of the baseline loop that depend on the model family."""

    def generate_batch(self, rng: np.random.Generator) -> Batch:
        """Return one augmented batch, on the CPU."""

    def compute_loss(self, bgr: Tensor, targets: Sequence[Tensor]) -> Tensor:
        """Run the network in float32, and return the total loss."""


class BaselineClassificationTask(BaselineTask):
    """Cross entropy on crops that are sampled with replacement."""

    def __init__(
        self, network: nn.Module, images: Sequence[AnnotatedImage], config: TrainingJobConfig
    ) -> None:
        faces = load_face_crops(images, create_issue_logger())
        augmentation = CropAugmentation.from_config(config.augment)
        self._augmenter = CropAugmenter(faces.crops, config.model.size, augmentation, _CPU)
        self._labels = torch.from_numpy(faces.label)
        self._network = network
        self._batch_size = config.batch_size

    @override
    def generate_batch(self, rng: np.random.Generator) -> Batch:
        indices = torch.from_numpy(rng.integers(len(self._labels), size=self._batch_size))
        return self._augmenter.generate_batch(indices, rng).to(torch.uint8), self._labels[indices]

    @override
    def compute_loss(self, bgr: Tensor, targets: Sequence[Tensor]) -> Tensor:
        (labels,) = targets
        return cross_entropy(self._network(bgr), labels)


class BaselineDetectionTask(BaselineTask):
    """The losses of a `DetectionTask`, without its accelerated forward pass."""

    def __init__(
        self, network: nn.Module, images: Sequence[AnnotatedImage], config: TrainingJobConfig
    ) -> None:
        assert isinstance(config.model, DetectionModelConfig)
        issues = create_issue_logger()
        augmentation = MosaicAugmentation.from_config(config.augment)
        self._batches = DetectionBatchGenerator(
            images, config.model.size, augmentation, _CPU, issues
        )
        # A task modifies its network for speed, so it gets another instance.
        device = resolve_device("auto")
        task = DetectionTask(
            config.model, build_network(config.model), images, config.augment, device, issues
        )
        self._loss_function = task.loss_function
        self._network = network
        self._batch_size = config.batch_size

    @override
    def generate_batch(self, rng: np.random.Generator) -> Batch:
        bgr, targets = self._batches.generate_batch(self._batch_size, rng)
        return bgr.to(torch.uint8, memory_format=torch.contiguous_format), *targets

    @override
    def compute_loss(self, bgr: Tensor, targets: Sequence[Tensor]) -> Tensor:
        losses = self._loss_function(self._network(bgr), DetectionTargets(*targets))
        return torch.stack(list(losses.values())).sum()


class BatchStream(IterableDataset[Batch]):
    """An endless stream of a task's batches. Each DataLoader worker has its own seed."""

    def __init__(self, task: BaselineTask) -> None:
        self._task = task

    @override
    def __iter__(self) -> Iterator[Batch]:
        rng = np.random.default_rng(torch.initial_seed())
        while True:
            yield self._task.generate_batch(rng)


class _MeasurementCompleteError(Exception):
    """Ends a training loop from its step callback."""


def measure_step_rate(run_training: Callable[[StepCallback], object], step_count: int) -> float:
    """Return the steps per second of `run_training`, over `step_count` steps after the warm-up."""
    completed_steps = 0
    start_time = 0.0
    end_time = 0.0

    def on_step(_: float) -> None:
        nonlocal completed_steps, start_time, end_time
        completed_steps += 1
        if completed_steps == _WARM_UP_STEPS:
            start_time = _get_synchronized_time()
        elif completed_steps == _WARM_UP_STEPS + step_count:
            end_time = _get_synchronized_time()
            raise _MeasurementCompleteError

    try:
        run_training(on_step)
    except _MeasurementCompleteError:
        return step_count / (end_time - start_time)
    raise RuntimeError(f"training ended after only {completed_steps} steps")


def _get_synchronized_time() -> float:
    torch.ones(1, device=resolve_device("auto")).item()  # Waits for the device's queued work.
    return time.perf_counter()


def measure_baseline_rate(
    images: Sequence[AnnotatedImage], config: TrainingJobConfig, step_count: int
) -> float:
    """Time the loop of torch's tutorials: augmentation in worker processes, and float32 AdamW."""
    device = resolve_device("auto")
    network = build_network(config.model).to(device)
    task: BaselineTask
    if config.model.family is ModelFamily.CLASSIFIER:
        task = BaselineClassificationTask(network, images, config)
    else:
        task = BaselineDetectionTask(network, images, config)

    def run_training(on_step: StepCallback) -> None:
        optimizer = torch.optim.AdamW(network.parameters(), config.learning_rate)
        loader = DataLoader(
            BatchStream(task), batch_size=None, num_workers=WORKER_COUNT, pin_memory=True
        )
        for batch in loader:
            bgr, *targets = (tensor.to(device, non_blocking=True) for tensor in batch)
            task.compute_loss(bgr.float(), targets).backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            optimizer.zero_grad()
            on_step(0)

    return measure_step_rate(run_training, step_count)


def measure_fedmask_rate(
    images: Sequence[AnnotatedImage], config: TrainingJobConfig, step_count: int
) -> float:
    """Time fedmask's `Trainer`, on the same examples as the baseline."""
    config = replace(
        config, epochs=_WARM_UP_STEPS + step_count, holdout_fraction=0, synthetic_mask_fraction=0
    )
    handler = create_family_handler(config.model, resolve_device("auto"), compile=config.compile)
    task, _ = handler.create_job_task(build_network(config.model), images, config)
    return measure_step_rate(Trainer(task, config, seed=0).fit, step_count)


def measure_simulation_rate(images: Sequence[AnnotatedImage], batch_size: int) -> float:
    """Return the steps per second of ten simulated clients, after a first round of warm-up."""
    overrides = ["clients=10", "rounds=4", "holdout=0", f"batch_size={batch_size}"]
    config = load_config(SimulationConfig, "simulate", overrides)
    partitions = partition_faces(load_face_crops(images, create_issue_logger()), config)
    face_counts = [partition.get_training_size()[0] for partition in partitions.values()]
    steps_per_round = sum(count_batches(count, batch_size) for count in face_counts)
    end_times: list[float] = []
    run_federation(
        ServerState.from_model(create_starting_model(config)),
        partitions,
        config,
        on_round=lambda *_: end_times.append(_get_synchronized_time()),
    )
    return steps_per_round * (len(end_times) - 1) / (end_times[-1] - end_times[0])


def main(
    training_root: Path,
    overrides: Annotated[list[str] | None, typer.Argument()] = None,
    steps: int = 96,
) -> None:
    """Print the examples per second of the plain loop, and of fedmask with and without compile."""
    images = read_images(training_root)
    config = load_config(TrainingJobConfig, "train", overrides or [])
    baseline_rate = measure_baseline_rate(images, config, steps)
    print(f"plain loop     {baseline_rate * config.batch_size:8.0f} examples/s", flush=True)
    if config.model.family is ModelFamily.CLASSIFIER:
        # The plain loop has no cost for each client, so this ratio is a lower bound.
        rate = measure_simulation_rate(images, config.batch_size)
        speedup = rate / baseline_rate
        print(f"10 clients     {rate * config.batch_size:8.0f} {speedup:5.1f}x", flush=True)
    for title, should_compile in {"fedmask": False, "compile=true": True}.items():
        rate = measure_fedmask_rate(images, replace(config, compile=should_compile), steps)
        speedup = rate / baseline_rate
        print(f"{title:<14} {rate * config.batch_size:8.0f} {speedup:5.1f}x", flush=True)


if __name__ == "__main__":
    typer.run(main)
