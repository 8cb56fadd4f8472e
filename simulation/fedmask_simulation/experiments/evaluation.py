"""Measuring a round's candidate centrally, which only a simulation can do."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedmask.common.arrays import StateDict
from fedmask.common.schema import to_dict
from fedmask.data.face_crops import FaceCrops
from fedmask.training.families import FamilyHandler
from fedmask_server.federation.full_model_training import LossGetter, compute_mean_loss
from fedmask_server.federation.state import ServerState
from fedmask_server.federation.stopping import is_run_complete
from fedmask_simulation.config import SimulationConfig
from fedmask_simulation.experiments.records import ReportJson, RoundMetrics
from fedmask_simulation.federation.partitioning import ClientPartition


@dataclass(frozen=True, kw_only=True)
class RoundEvaluator:
    """Evaluates on the faces that no client has, and on those of a round's participants."""

    config: SimulationConfig
    handler: FamilyHandler
    partitions: Mapping[str, ClientPartition]
    dev_faces: FaceCrops
    validation_faces: FaceCrops | None

    def measure_round(self, state: ServerState, get_train_loss: LossGetter) -> RoundMetrics:
        """Return the metrics of `state`'s round. They have reports only if `eval_every` is due."""
        record = state.last_round
        assert record is not None
        metrics = RoundMetrics(
            round_number=record.round_number,
            dropouts=record.dropouts,
            holdout_accuracy=record.accuracy,
            uploaded_bytes=record.uploaded_bytes,
            duration_seconds=record.duration_seconds,
            participant_count=len(record.participants),
            local_loss=compute_mean_loss(record.participants, get_train_loss),
        )
        if self.is_due(state):
            return self.add_reports(metrics, state)
        return metrics

    def is_due(self, state: ServerState) -> bool:
        """Return whether `measure_round` evaluates `state`."""
        is_interval_end = state.completed_rounds % self.config.evaluation_interval == 0
        return is_interval_end or is_run_complete(state, self.config)

    def add_reports(self, metrics: RoundMetrics, state: ServerState) -> RoundMetrics:
        """Add the reports on the candidate of `state` to `metrics`."""
        assert state.last_round is not None
        participants = [self.partitions[name] for name in state.last_round.participants]
        training_faces = holdout_faces = None
        if size := self.config.train_evaluation_size:
            training_faces = _sample_training_faces(participants, size)
        # The clients themselves report only accuracy, which can hide a model with one output.
        if self.config.trains_classifier and not (self.dev_faces or self.validation_faces):
            holdout_faces = _join_faces(client.evaluation_faces for client in participants)
        return replace(
            metrics,
            dev=self._evaluate_weights(state.candidate, self.dev_faces),
            val=self._evaluate_weights(state.candidate, self.validation_faces),
            holdout=self._evaluate_weights(state.candidate, holdout_faces),
            train=self._evaluate_weights(state.candidate, training_faces),
        )

    def _evaluate_weights(self, weights: StateDict, faces: FaceCrops | None) -> ReportJson | None:
        return to_dict(self.handler.evaluate_state(weights, faces)) if faces else None


def _sample_training_faces(clients: Sequence[ClientPartition], max_count: int) -> FaceCrops:
    """Return up to `max_count` evenly spaced faces of all that `clients` train on."""
    offsets = np.cumsum([0, *(client.get_training_size()[0] for client in clients)])
    count = min(max_count, offsets[-1])
    indices = np.arange(count) * offsets[-1] // max(count, 1)
    indices_by_client = np.split(indices, np.searchsorted(indices, offsets[1:-1]))
    return _join_faces(
        client.training_faces[client_indices - offset]
        for client, client_indices, offset in zip(clients, indices_by_client, offsets, strict=False)
        if len(client_indices)
    )


def _join_faces(parts: Iterable[FaceCrops]) -> FaceCrops:
    return FaceCrops.concatenate([(part.crops, part.label) for part in parts])
