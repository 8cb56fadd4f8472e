"""Training in `full_model` mode: one secure sum of the clients' deltas, then the strategy."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import override

import numpy as np

from fedmask.common.arrays import StateDict
from fedmask.federation.errors import RequestRejectedError
from fedmask.federation.messages import TrainConfig
from fedmask.federation.quantization import (
    WeightedDelta,
    create_zero_update,
    decode_mean_update,
    is_running_statistic,
)
from fedmask.federation.vectors import QuantizedVector
from fedmask.flower.strategies import MEAN_NODE_ID
from fedmask.models.interpolation import interpolate_weights
from fedmask.models.serialization import is_state_finite, serialize_state
from fedmask_server.config import RoundConfig
from fedmask_server.federation.aggregation import AggregationResult, AttemptFailedError
from fedmask_server.federation.attempts import AttemptRunner
from fedmask_server.federation.client_manager import ClientManager
from fedmask_server.federation.initialization import is_trained
from fedmask_server.federation.plausibility import format_rejection, is_mean_delta_plausible
from fedmask_server.federation.quantization_plan import plan_quantization
from fedmask_server.federation.state import ServerState
from fedmask_server.federation.strategy import ClientUpdate, ServerStrategy
from fedmask_server.federation.training import RoundTrainer, TrainingResult

_FINAL_LEARNING_RATE_FACTOR = 0.02
# Each round keeps this fraction of the distance from a trained start, which bounds the drift.
_RETAINED_DRIFT_FRACTION = 0.9

type LossGetter = Callable[[str], float | None]
"""Returns a client's latest training loss, given its name. Only a simulation has them."""


class FullModelTrainer(RoundTrainer):
    """With `config.gates`, it freezes a trained start's statistics and stays near its weights."""

    def __init__(
        self,
        config: RoundConfig,
        attempts: AttemptRunner,
        starting_weights: StateDict,
        strategy: ServerStrategy,
        get_train_loss: LossGetter,
    ) -> None:
        self._config = config
        self._attempts = attempts
        self._starting_weights = starting_weights
        self._strategy = strategy
        self._get_train_loss = get_train_loss
        self._is_anchored = config.gates and is_trained(starting_weights)

    @override
    def train(self, clients: ClientManager) -> TrainingResult:
        state = self._attempts.state
        node_ids = {name: clients.online_clients[name].node_id for name in clients.selected_names}
        learning_rate = _compute_learning_rate(self._config, state)
        round_config = replace(self._config, learning_rate=learning_rate, cosine_decay=False)
        plan = self._strategy.configure_round(round_config, state, node_ids)
        clients.select_clients(plan.client_names)
        train_config = create_train_config(
            plan.config,
            state,
            len(plan.client_names),
            proximal_mu=plan.proximal_mu,
            freeze_statistics=self._is_anchored,
        )
        result = self._attempts.run_attempt(
            clients,
            train_config,
            serialize_state(state.candidate),
            create_zero_update(state.candidate, train_config.bits),
            keep_individual=self._strategy.needs_individual_updates,
        )
        mean = self._decode_update(result.total, result, train_config)
        if self._config.gates and not is_mean_delta_plausible(mean.delta, train_config):
            rejection = format_rejection("deltas")
            return TrainingResult(state.candidate, {}, result.participants, rejection=rejection)

        mean_update = ClientUpdate(
            node_id=MEAN_NODE_ID,
            delta=_zero_statistics(mean.delta) if self._is_anchored else mean.delta,
            example_count=_count_examples(mean.weight, train_config),
            loss=compute_mean_loss(result.participants, self._get_train_loss),
        )
        individual_updates = []
        for name, vector in sorted(result.individual_vectors.items()):
            delta, weight = self._decode_update(vector, result, train_config)
            example_count = _count_examples(weight, train_config)
            loss = self._get_train_loss(name)
            individual_updates.append(ClientUpdate(node_ids[name], delta, example_count, loss))
        step = self._strategy.apply_update(
            state.completed_rounds + 1, state.candidate, mean_update, individual_updates
        )
        if not is_state_finite(step.weights):
            raise AttemptFailedError("the new model is not finite", "lower lr")
        weights = step.weights
        if self._is_anchored:
            weights = interpolate_weights(self._starting_weights, weights, _RETAINED_DRIFT_FRACTION)
        mean_weight = mean.weight / len(result.participants)
        return TrainingResult(weights, step.strategy_state, result.participants, mean_weight)

    def _decode_update(
        self, vector: QuantizedVector, result: AggregationResult, train_config: TrainConfig
    ) -> WeightedDelta:
        candidate = self._attempts.state.candidate
        try:
            return decode_mean_update(vector, candidate, train_config, result.cohort_size)
        except RequestRejectedError as error:
            raise AttemptFailedError(error.cause, error.remedy) from None


def compute_mean_loss(client_names: Iterable[str], get_train_loss: LossGetter) -> float | None:
    """Return the unweighted mean of the clients' losses, or None if none has one."""
    losses = [loss for loss in map(get_train_loss, client_names) if loss is not None]
    return sum(losses) / len(losses) if losses else None


def create_train_config(
    config: RoundConfig,
    state: ServerState,
    client_count: int,
    *,
    proximal_mu: float,
    freeze_statistics: bool,
) -> TrainConfig:
    """Derive the clients' training and quantization parameters."""
    learning_rate = _compute_learning_rate(config, state)
    plan = plan_quantization(config, state, client_count, learning_rate)
    is_open_ended = config.rounds is None
    return TrainConfig(
        epochs=config.epochs,
        batch_size=config.batch_size,
        learning_rate=learning_rate,
        weight_decay=config.weight_decay,
        augment=config.augment,
        optimizer=config.optimizer,
        proximal_mu=proximal_mu,
        freeze_statistics=freeze_statistics,
        keep_optimizer_state=config.keep_optimizer_state,
        max_examples=config.max_examples,
        clipping_range=plan.clipping_range,
        bits=plan.bits,
        kernel_ranges=plan.kernel_ranges,
        max_rounds_per_label_set=config.max_rounds_per_label_set if is_open_ended else None,
    )


def _compute_learning_rate(config: RoundConfig, state: ServerState) -> float:
    if not (config.cosine_decay and config.rounds):
        return config.learning_rate
    cosine = (1 + math.cos(math.pi * state.completed_rounds / config.rounds)) / 2
    factor = _FINAL_LEARNING_RATE_FACTOR + (1 - _FINAL_LEARNING_RATE_FACTOR) * cosine
    return config.learning_rate * factor


def _count_examples(weight: float, train_config: TrainConfig) -> int:
    """Return the rounded and capped example count that `weight` stands for."""
    return max(round(weight * train_config.max_examples), 1)


def _zero_statistics(delta: StateDict) -> StateDict:
    return delta | {
        name: np.zeros_like(delta[name]) for name in delta if is_running_statistic(name)
    }
