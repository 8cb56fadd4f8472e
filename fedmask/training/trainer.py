"""The training loop of every model, standalone or federated."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from fedmask.common.arrays import StateDict
from fedmask.common.errors import FedmaskError
from fedmask.models.serialization import select_prefixed
from fedmask.models.state import get_state, set_state
from fedmask.training.config import Recipe
from fedmask.training.optim.averaging import WeightAverage
from fedmask.training.optim.schedule import compute_learning_rates
from fedmask.training.steps import LearningRates, StepLosses, StepRunner
from fedmask.training.tasks.base import CapturableTask, Task, count_batches

_UNTIMED_STEPS = 3  # The first steps include compilation.

StepCallback = Callable[[float], None]
"""Called after each step, with the fraction of the run that was complete before it."""


class TrainingDivergedError(FedmaskError):
    """A loss became NaN or infinite."""


@dataclass(frozen=True)
class EpochResult:
    """One line of `epochs.jsonl`: the epoch from 1, the training time so far, and mean losses."""

    number: int
    seconds: float
    losses: dict[str, float]


class Trainer:
    """Trains a task's network in place, as a recipe specifies.

    Each epoch's random generator depends only on `seed` and the epoch's index, so a resumed run
    gives the same weights as an uninterrupted one. An earlier trainer's `steps` saves capturing
    its CUDA graphs again, and keeps its optimizer state.
    """

    def __init__(
        self, task: Task, recipe: Recipe, seed: int, steps: StepRunner | None = None
    ) -> None:
        self.task = task
        self.recipe = recipe
        self.seed = seed
        self.steps = steps or StepRunner(task.network, recipe)
        self.optimizers = self.steps.optimizers
        self.completed_epochs = 0
        self.completed_steps = 0
        self.elapsed_seconds = 0.0
        self._average: WeightAverage | None = None
        if recipe.averaging_fraction:
            self._average = WeightAverage(task.network, recipe.averaging_fraction)

    def fit(self, on_step: StepCallback | None = None) -> list[EpochResult]:
        """Train to the end of the recipe, and return the result of each epoch."""
        return list(self.run_epochs(on_step))

    def run_epochs(self, on_step: StepCallback | None = None) -> Iterator[EpochResult]:
        """Train to the end of the recipe, and yield after each epoch.

        Raises:
            TrainingDivergedError: An epoch's mean loss is not finite.
        """
        while self._compute_progress(self.completed_epochs) < 1:
            losses = self._run_epoch(on_step)
            self.completed_epochs += 1
            if not all(math.isfinite(loss) for loss in losses.values()):
                raise TrainingDivergedError(
                    f"training diverged in epoch {self.completed_epochs}", "lower lr"
                )
            yield EpochResult(self.completed_epochs, self.elapsed_seconds, losses)
        if self._average:
            self._average.copy_to_network()

    def create_checkpoint(self) -> StateDict:
        """Return all the state that `load_checkpoint` needs to continue after the last epoch."""
        position = [self.completed_epochs, self.completed_steps, self.elapsed_seconds]
        checkpoint: StateDict = {"position": np.array(position)}
        checkpoint |= self.optimizers.get_state()
        checkpoint |= _add_prefix(get_state(self.task.network), "network")
        if self._average:
            checkpoint |= _add_prefix(self._average.get_state(), "mean")
        return checkpoint

    def load_checkpoint(self, checkpoint: StateDict) -> None:
        """Restore the state that `create_checkpoint` returned."""
        epochs, steps, seconds = checkpoint["position"].tolist()
        self.completed_epochs = int(epochs)
        self.completed_steps = int(steps)
        self.elapsed_seconds = seconds
        self.optimizers.load_state(checkpoint)
        set_state(self.task.network, select_prefixed(checkpoint, "network"))
        if self._average:
            self._average.load_state(select_prefixed(checkpoint, "mean"))

    def _compute_progress(self, epochs: float) -> float:
        """Return the completed fraction of the run: by time with `minutes`, else by `epochs`."""
        if self.recipe.minutes:
            return self.elapsed_seconds / 60 / self.recipe.minutes
        return epochs / self.recipe.epochs if self.recipe.epochs else 1

    def _run_epoch(self, on_step: StepCallback | None) -> dict[str, float]:
        """Train for one epoch, and return the mean of each loss."""
        device = next(self.task.network.train().parameters()).device
        batch_count = count_batches(len(self.task), self.recipe.batch_size)
        rng = create_epoch_rng(self.seed, self.completed_epochs)
        _seed_global_generator(rng, device)
        loss_history = []  # Stays on the device, so that no step waits for the GPU.
        previous_time = time.monotonic()
        for batch_index, run_step in enumerate(self._iterate_steps(rng)):
            epochs = self.completed_epochs + batch_index / batch_count
            progress = min(self._compute_progress(epochs), 1)
            losses = run_step(compute_learning_rates(self.recipe, progress))
            loss_history.append(losses.values)
            self.completed_steps += 1
            if self._average:
                self._average.update(self.completed_steps)

            current_time = time.monotonic()
            if self.completed_steps > _UNTIMED_STEPS:
                self.elapsed_seconds += current_time - previous_time
            previous_time = current_time
            if on_step:
                on_step(progress)
            if self.recipe.minutes and self._compute_progress(epochs) >= 1:
                break
        return dict(zip(losses.names, torch.stack(loss_history).mean(0).tolist(), strict=True))

    def _iterate_steps(
        self, rng: np.random.Generator
    ) -> Iterator[Callable[[LearningRates], StepLosses]]:
        """Yield a function for each batch of an epoch, which takes the step at the given rates."""
        task = self.task
        if isinstance(task, CapturableTask) and (key := task.get_graph_key()) is not None:
            run_step = partial(self.steps.run_captured_step, task.compute_losses, graph_key=key)
            for batch in task.iterate_batches(self.recipe.batch_size, rng):
                yield partial(run_step, batch)
        else:
            for losses in task.iterate_losses(self.recipe.batch_size, rng):
                yield partial(self.steps.minimize_losses, losses)


def create_epoch_rng(seed: int, epoch_index: int) -> np.random.Generator:
    """Create the generator of an epoch's batches and augmentation."""
    return np.random.default_rng([seed, epoch_index])


def _seed_global_generator(rng: np.random.Generator, device: torch.device) -> None:
    """Seed the generator that layers such as Dropout use on `device`, without advancing `rng`."""
    seed = int(rng.bit_generator.seed_seq.generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


def _add_prefix(state: StateDict, prefix: str) -> StateDict:
    return {f"{prefix}/{name}": array for name, array in state.items()}
