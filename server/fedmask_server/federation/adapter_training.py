"""Training in `dp_adapter` mode: each step is a secure sum of noised gradients."""

from typing import override

import numpy as np

from fedmask.common.arrays import StateDict
from fedmask.federation.adapter import GradientSum, list_adapter_names
from fedmask.federation.messages import GradientConfig
from fedmask.models.serialization import serialize_state
from fedmask_server.config import RoundConfig
from fedmask_server.federation.adapter_optimizer import AdapterOptimizer
from fedmask_server.federation.attempts import AttemptRunner, BudgetsSpentError
from fedmask_server.federation.client_manager import ClientManager, DropoutReason
from fedmask_server.federation.plausibility import format_rejection, is_gradient_sum_plausible
from fedmask_server.federation.training import RoundTrainer, TrainingResult


class AdapterTrainer(RoundTrainer):
    """Runs `config.steps` steps, or as many as the clients' budgets allow.

    The clients pay for each step, so after a failed attempt `train` resumes at the failed step.
    """

    def __init__(
        self, config: RoundConfig, attempts: AttemptRunner, starting_weights: StateDict
    ) -> None:
        self._config = config
        self._attempts = attempts
        weights = attempts.state.candidate
        # After `full_model` rounds, the starting adapter no longer fits the other parameters.
        anchor = starting_weights if _differ_only_in_adapter(weights, starting_weights) else weights
        self._optimizer = AdapterOptimizer(weights, anchor=anchor)
        self._participants: set[str] = set()
        self._step_count = 0
        self._are_budgets_spent = False

    @override
    def train(self, clients: ClientManager) -> TrainingResult:
        rejection = None
        while self._step_count < self._config.steps and not (self._are_budgets_spent or rejection):
            try:
                rejection = self._run_step(clients)
            except BudgetsSpentError:
                if not self._step_count:
                    raise
                self._are_budgets_spent = True
        return TrainingResult(
            weights=self._optimizer.get_weights(),
            strategy_state={},
            participants=sorted(self._participants),
            step_count=self._step_count,
            rejection=rejection,
        )

    def _run_step(self, clients: ClientManager) -> str | None:
        """Apply the next sum, or return why it is rejected."""
        weights = self._optimizer.get_weights()
        accumulator = GradientSum.create_zero(weights).encode()
        result = self._attempts.run_attempt(
            clients, GradientConfig(), serialize_state(weights), accumulator
        )
        self._participants.update(result.participants)
        _deselect_unresponsive_clients(clients)
        total = GradientSum.decode(result.total)
        if not is_gradient_sum_plausible(total, len(result.participants)):
            return format_rejection("gradients")
        self._optimizer.apply_gradient(total)
        self._step_count += 1
        return None


def _deselect_unresponsive_clients(clients: ClientManager) -> None:
    """Keep a client that has gone offline out of the remaining attempts."""
    dropouts = clients.dropouts.items()
    names = {name for name, dropout in dropouts if dropout.reason is DropoutReason.NO_REPLY}
    clients.select_clients(set(clients.selected_names) - names)


def _differ_only_in_adapter(first: StateDict, second: StateDict) -> bool:
    frozen_names = first.keys() - set(list_adapter_names(first))
    return all(np.array_equal(first[name], second[name]) for name in frozen_names)
