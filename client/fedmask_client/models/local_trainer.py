"""The tasks that a server may request: training and evaluation on a client's own faces."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from fedmask.common.arrays import BoolArray, StateDict
from fedmask.common.errors import FedmaskError
from fedmask.data.face_crops import FaceCrops
from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask.federation.messages import TrainConfig
from fedmask.federation.weighting import compute_client_weight
from fedmask.models.config import FederatedModelConfig
from fedmask.models.devices import select_task_device
from fedmask.models.state import StateMismatchError, get_state
from fedmask.training.config import Recipe
from fedmask.training.families import ClassifierHandler, FamilyHandler, create_family_handler
from fedmask.training.steps import StepRunner
from fedmask.training.tasks.base import Task
from fedmask.training.tasks.frozen_statistics import FrozenStatisticsTask
from fedmask.training.tasks.proximal import ProximalTask
from fedmask.training.trainer import Trainer

_SEED_UPPER_BOUND = 2**62
_MIN_BATCH_NORM_MOMENTUM = 0.1  # torch's default
_BATCH_NORM_TIME_CONSTANTS_PER_ROUND = 1.5


class LocalUpdate(NamedTuple):
    """The result of one round at a client.

    Attributes:
        delta: The trained state minus the received one (DRFL paper, section 3.4, step 3).
        weight: The client's weight in the mean, from 0 to 1.
        optimizer_state: The state to continue from in the next round; empty if it is not kept.
        loss: The mean training loss of the round's steps; None without any epoch.
    """

    delta: StateDict
    weight: float
    optimizer_state: StateDict
    loss: float | None = None


class LocalTrainer:
    """Trains and evaluates received weights. It raises `RequestRejectedError` if that fails.

    Each call loads the weights anew, so the simulated clients of one thread can use one instance.

    Args:
        device: Where to train and evaluate.
        teacher_path: A model file to distill from.
        compile: Whether training uses `torch.compile`.
    """

    def __init__(
        self, device: torch.device, *, teacher_path: Path | None = None, compile: bool = False
    ) -> None:
        self.device = device
        self._teacher_path = teacher_path
        self._compile = compile
        self._handler: FamilyHandler | None = None
        self._handler_device = device
        self._steps: StepRunner | None = None

    def get_family_handler(self, model_config: FederatedModelConfig) -> FamilyHandler:
        """Return the handler for `model_config`, on the CPU while the GPU's memory is occupied.

        It is reused until the architecture or that device changes.
        """
        device = select_task_device(self.device)
        if (
            self._handler is None
            or self._handler.config != model_config
            or device != self._handler_device
        ):
            self._handler_device = device
            self._handler = create_family_handler(
                model_config, device, teacher_path=self._teacher_path, compile=self._compile
            )
        return self._handler

    def check_state(self, model_config: FederatedModelConfig, state: StateDict) -> None:
        """Reject a classifier's `state` if it does not match the architecture."""
        handler = self.get_family_handler(model_config)
        assert isinstance(handler, ClassifierHandler)
        with _reject_state_mismatch():
            handler.load_classifier(state)

    def get_max_groups(self, train_config: TrainConfig) -> int | None:
        """Return how many groups `train` needs at most, or None if it needs all.

        That is enough for new faces in every epoch, and for the full weight after its rounding.
        """
        return 2 * train_config.max_examples * max(train_config.epochs, 1)

    def train(
        self,
        model_config: FederatedModelConfig,
        state: StateDict,
        faces: FaceCrops,
        train_config: TrainConfig,
        optimizer_state: StateDict,
        rng: np.random.Generator,
    ) -> LocalUpdate:
        """Train `state` on `faces` for one round, continuing from `optimizer_state`."""
        with _reject_state_mismatch():
            task = self.get_family_handler(model_config).create_task(
                state, faces, train_config.augment, max_epoch_size=train_config.max_examples
            )
        self.prepare_task(task)
        step_count = train_config.epochs * (len(task) // train_config.batch_size)
        _set_batch_norm_momentum(task.network, compute_batch_norm_momentum(step_count))
        weight = compute_client_weight(len(faces), train_config.max_examples)
        recipe = create_local_recipe(train_config)
        if self._steps is None or not self._steps.is_compatible(task.network, recipe):
            self._steps = StepRunner(task.network, recipe)
        return run_local_epochs(
            task, state, train_config, optimizer_state, rng, weight=weight, steps=self._steps
        )

    def prepare_task(self, task: Task) -> None:
        """Let a subclass modify `task` before it is trained."""

    def compute_correct_mask(
        self, model_config: FederatedModelConfig, state: StateDict, faces: FaceCrops
    ) -> BoolArray:
        """Return whether `state` predicts each face correctly."""
        with _reject_state_mismatch():
            return self.get_family_handler(model_config).compute_correct_mask(state, faces)


def run_local_epochs(
    task: Task,
    initial_state: StateDict,
    train_config: TrainConfig,
    optimizer_state: StateDict,
    rng: np.random.Generator,
    *,
    weight: float,
    steps: StepRunner | None = None,
) -> LocalUpdate:
    """Train `task`, whose network holds `initial_state`, at a constant learning rate."""
    if train_config.freeze_statistics:
        task = FrozenStatisticsTask(task)
    if train_config.proximal_mu:
        task = ProximalTask(task, train_config.proximal_mu)
    trainer = Trainer(task, create_local_recipe(train_config), sample_training_seed(rng), steps)
    task.network.zero_grad()  # A failed round may have left gradients.
    trainer.optimizers.load_state(optimizer_state)
    try:
        epoch_losses = [sum(epoch.losses.values()) for epoch in trainer.fit()]
    except FedmaskError as error:
        raise RequestRejectedError(
            RejectionCode.TRAINING_FAILED, error.cause, error.remedy
        ) from None
    delta = {name: array - initial_state[name] for name, array in get_state(task.network).items()}
    kept_state = trainer.optimizers.get_state() if train_config.keep_optimizer_state else {}
    loss = sum(epoch_losses) / len(epoch_losses) if epoch_losses else None
    return LocalUpdate(delta, weight, kept_state, loss)


def create_local_recipe(train_config: TrainConfig) -> Recipe:
    """Return the recipe of a client's round."""
    return Recipe.from_hyperparameters(train_config, schedule="constant")


def sample_training_seed(rng: np.random.Generator) -> int:
    """Sample the seed of a round's `Trainer`."""
    return int(rng.integers(_SEED_UPPER_BOUND))


def compute_batch_norm_momentum(step_count: int) -> float:
    """Raise the momentum in a short round, so that the running statistics follow the weights."""
    momentum = _BATCH_NORM_TIME_CONSTANTS_PER_ROUND / max(step_count, 1)
    return min(max(momentum, _MIN_BATCH_NORM_MOMENTUM), 1)


def _set_batch_norm_momentum(network: nn.Module, momentum: float) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = momentum


@contextmanager
def _reject_state_mismatch() -> Iterator[None]:
    try:
        yield
    except StateMismatchError:
        raise RequestRejectedError(
            RejectionCode.MODEL_STATE_MISMATCH, "the model's weights do not match its architecture"
        ) from None
