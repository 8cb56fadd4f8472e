"""A researcher's hooks in a simulated client: its loss, and a transformation of its update."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import override

import numpy as np
import torch
from torch import Tensor, nn

from fedmask.common.arrays import StateDict
from fedmask.common.errors import FedmaskError
from fedmask.config.plugins import load_plugin_function
from fedmask.data.face_crops import FaceCrops
from fedmask.federation.messages import TrainConfig
from fedmask.federation.quantization import is_running_statistic
from fedmask.federation.vectors import QuantizedVector
from fedmask.models.config import FederatedModelConfig
from fedmask.training.tasks.base import Task
from fedmask.training.tasks.classification import ClassificationTask
from fedmask.vision.labels import Label
from fedmask_client.federation.client import TaskRequest
from fedmask_client.federation.full_model_tasks import FullModelTasks
from fedmask_client.models.local_trainer import LocalTrainer, LocalUpdate
from fedmask_simulation.config import SimulationConfig

# Dropout, and a hook, may draw from torch's global generator, which each epoch seeds.
_global_generator_lock = threading.Lock()


class HookError(Exception):
    """A hook's result is invalid. Unlike a `FedmaskError` in a client, it ends the run."""

    def as_user_error(self) -> FedmaskError:
        """Return the error to show, once this one has left the client."""
        return FedmaskError(*self.args)


@dataclass(frozen=True, kw_only=True)
class ClientRound:
    """The client and the round for which a hook is called.

    Attributes:
        name: The client's name, such as `client-01`.
        round_number: The round, from 1.
        class_counts: The client's number of training faces in each class.
        network: The network that the client trains.
        global_state: The weights that the client received, on the network's device.
        rng: A generator that depends only on the seed, the client and the round.
    """

    name: str
    round_number: int
    class_counts: tuple[int, ...]
    network: nn.Module
    global_state: Mapping[str, Tensor]
    rng: np.random.Generator


type LossHook = Callable[[Tensor, Tensor, ClientRound], Tensor]
"""Returns the scalar loss of (n, 3) logits and (n,) labels, in place of cross entropy."""

type UpdateHook = Callable[[StateDict, ClientRound], StateDict]
"""Returns the delta to send, given the trained parameters minus the received ones."""


class HookedTrainer(LocalTrainer):
    """Calls the hooks of `config`. `select_client` must precede each call of `train`."""

    def __init__(self, device: torch.device, config: SimulationConfig) -> None:
        super().__init__(device, teacher_path=config.teacher, compile=config.compile)
        self._config = config
        self._create_client_round: Callable[[nn.Module], ClientRound]
        self._client_round: ClientRound

    def select_client(self, name: str, round_number: int, faces: FaceCrops) -> None:
        """Set the client and the round that the hooks are told of."""
        self._create_client_round = lambda network: ClientRound(
            name=name,
            round_number=round_number,
            class_counts=tuple(np.bincount(faces.label, minlength=len(Label)).tolist()),
            network=network,
            global_state={key: value.clone() for key, value in network.state_dict().items()},
            rng=np.random.default_rng([self._config.seed, round_number, 0, *name.encode()]),
        )

    @override
    def prepare_task(self, task: Task) -> None:
        self._client_round = self._create_client_round(task.network)
        if self._config.loss_hook:
            assert isinstance(task, ClassificationTask)
            hook = load_plugin_function(self._config.loss_hook)
            task.compute_label_loss = partial(self._compute_loss, hook)

    @override
    def train(
        self,
        model_config: FederatedModelConfig,
        state: StateDict,
        faces: FaceCrops,
        train_config: TrainConfig,
        optimizer_state: StateDict,
        rng: np.random.Generator,
    ) -> LocalUpdate:
        update = super().train(model_config, state, faces, train_config, optimizer_state, rng)
        if not self._config.update_hook:
            return update
        hook = load_plugin_function(self._config.update_hook)
        delta = {key: value for key, value in update.delta.items() if not is_running_statistic(key)}
        result = hook(dict(delta), self._client_round)
        new_delta = self._check_delta(result, delta, train_config)
        return update._replace(delta=update.delta | new_delta)

    def _compute_loss(self, hook: LossHook, logits: Tensor, labels: Tensor) -> Tensor:
        loss: object = hook(logits, labels, self._client_round)
        if not isinstance(loss, Tensor) or loss.ndim or not loss.requires_grad:
            raise HookError(
                f"loss_hook={self._config.loss_hook}: its result is not a differentiable scalar",
                "return a tensor that is computed from the logits and reduced with mean()",
            )
        return loss

    def _check_delta(self, result: object, expected: StateDict, config: TrainConfig) -> StateDict:
        """Return the update hook's `result` as float32 arrays, or raise `HookError`."""
        prefix = f"update_hook={self._config.update_hook}"
        if not isinstance(result, Mapping) or result.keys() != expected.keys():
            raise HookError(f"{prefix}: its result is not a dict with the keys of the delta")
        delta: StateDict = {name: np.asarray(result[name], np.float32) for name in expected}
        for name, array in delta.items():
            if array.shape != expected[name].shape:
                raise HookError(
                    f"{prefix}: {name} has shape {array.shape}, expected {expected[name].shape}"
                )
            if not np.isfinite(array).all():
                raise HookError(f"{prefix}: {name} is not finite")
            if self._config.bits is None and abs(array).max(initial=0) > config.clipping_range:
                raise HookError(
                    f"{prefix}: {name} exceeds the quantization range of "
                    f"{config.clipping_range:.3g}",
                    "scale it down, or set bits=32 to clip updates as a deployed site does",
                )
        return delta


class HookedTasks(FullModelTasks):
    """The tasks of a client that runs a user's network or hooks, while no other client does."""

    @override
    def run_task(self, request: TaskRequest) -> QuantizedVector:
        if isinstance(self.trainer, HookedTrainer):
            faces = self.dataset.load_training_faces()
            self.trainer.select_client(self.client_name, request.offer.round_number, faces)
        with _global_generator_lock:
            return super().run_task(request)
