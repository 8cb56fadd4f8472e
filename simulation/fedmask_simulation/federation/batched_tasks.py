"""The tasks of small clients, of which a worker trains or evaluates several at once.

Each client still gets its own messages, random numbers, optimizer step and quantization. Its update
equals that of `FullModelTasks`, up to floating-point rounding.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import override

import numpy as np

from fedmask.common.arrays import IntArray, StateDict
from fedmask.data.face_crops import FaceCrops
from fedmask.federation.evaluation import EvaluationTable, count_outcomes
from fedmask.federation.messages import TrainConfig
from fedmask.flower.grids import get_batch_names
from fedmask.models.config import SrnetConfig
from fedmask_client.federation.client import ClientDataset, TaskRequest
from fedmask_client.federation.full_model_tasks import FullModelTasks, select_evaluated_states
from fedmask_client.models.local_trainer import (
    LocalUpdate,
    sample_training_seed,
)
from fedmask_simulation.federation.batched_network import ClientGradients
from fedmask_simulation.federation.one_step_trainer import OneStepTrainer

CLIENTS_PER_BATCH = 8
MAX_BATCHED_FACES = 32
"""A client with more faces fills a forward pass by itself."""


@dataclass
class WorkerState:
    """A worker's trainer, and what it keeps between the clients of one attempt."""

    attempt_id: str | None = None
    trainer: OneStepTrainer | None = None
    has_started_round: bool = False
    pending_names: list[str] = field(default_factory=list)
    pending_gradients: Iterator[ClientGradients] = field(default_factory=lambda: iter(()))
    pending_tables: dict[str, EvaluationTable] = field(default_factory=dict)

    def select_attempt(self, attempt_id: str) -> None:
        """Discard what belongs to another attempt."""
        if attempt_id != self.attempt_id:
            self.attempt_id = attempt_id
            self.has_started_round = False
            self.pending_names = []
            self.pending_tables = {}


@dataclass(frozen=True, kw_only=True)
class BatchedTasks(FullModelTasks):
    """The tasks of a client with an SRNet on the CPU, no teacher, no hooks and no DP-SGD.

    The first client of the grid's batch computes the gradients or evaluations of the others too.
    """

    worker: WorkerState
    get_dataset: Callable[[str], ClientDataset]

    @override
    def train_model(
        self,
        request: TaskRequest,
        config: TrainConfig,
        optimizer_state: StateDict,
        rng: np.random.Generator,
    ) -> LocalUpdate:
        self.worker.select_attempt(request.offer.attempt_id)
        if self._is_batched(self.client_name, config):
            if self.worker.pending_names[:1] != [self.client_name]:
                self._start_training(request, config)
            del self.worker.pending_names[0]
            result = next(self.worker.pending_gradients)
            if math.isfinite(result.loss):  # Otherwise, the plain path reports the divergence.
                assert self.worker.trainer
                sample_training_seed(rng)  # The quantization continues after this number.
                face_count, _ = self.dataset.get_training_size()
                return self.worker.trainer.compute_update(result, face_count, optimizer_state)
        return super().train_model(request, config, optimizer_state, rng)

    @override
    def compare_models(
        self, request: TaskRequest, faces: FaceCrops, groups: IntArray | None = None
    ) -> EvaluationTable:
        assert groups is None
        self.worker.select_attempt(request.offer.attempt_id)
        if self.client_name not in self.worker.pending_tables:
            self.worker.pending_tables = self._evaluate_batch(request)
        return self.worker.pending_tables.pop(self.client_name)

    def _list_remaining_names(self) -> Sequence[str]:
        names = get_batch_names()
        return names[names.index(self.client_name) :]

    def _is_batched(self, name: str, config: TrainConfig) -> bool:
        """Return whether a client takes one step. FedProx's term has no effect on that one."""
        face_count, _ = self.get_dataset(name).get_training_size()
        is_small = 0 < face_count <= min(MAX_BATCHED_FACES, 2 * config.batch_size - 1)
        return is_small and config.epochs == 1 and not config.freeze_statistics

    def _start_training(self, request: TaskRequest, config: TrainConfig) -> None:
        worker = self.worker
        if worker.trainer is None:
            assert isinstance(request.offer.model, SrnetConfig)
            worker.trainer = OneStepTrainer(request.offer.model)  # A run has one architecture.
        if not worker.has_started_round:
            worker.trainer.start_round(request.payload_state, config)
            worker.has_started_round = True
        names = [name for name in self._list_remaining_names() if self._is_batched(name, config)]
        worker.pending_names = names
        worker.pending_gradients = worker.trainer.compute_gradients(
            [
                (
                    self.get_dataset(name).load_training_faces(),
                    self.create_rng(name, request.offer.round_number),
                )
                for name in names
            ]
        )

    def _evaluate_batch(self, request: TaskRequest) -> dict[str, EvaluationTable]:
        names = self._list_remaining_names()
        parts = [self.get_dataset(name).load_evaluation_faces() for name in names]
        faces = FaceCrops.concatenate([(part.crops, part.label) for part in parts])
        candidate, published = (
            self.trainer.compute_correct_mask(request.offer.model, state, faces)
            for state in select_evaluated_states(request)
        )
        tables = {}
        for index, name in enumerate(names):
            rows = np.flatnonzero(faces.group == index)
            tables[name] = count_outcomes(
                candidate=candidate[rows], published=published[rows], groups=np.arange(len(rows))
            )
        return tables
