"""A simulated client's DP-SGD on all parameters, which `epsilon=` selects."""

import warnings
from functools import cache
from typing import override

import numpy as np
import torch
from opacus.accountants.utils import get_noise_multiplier

from fedmask.common.arrays import StateDict
from fedmask.common.errors import ConfigError
from fedmask.data.face_crops import FaceCrops
from fedmask.federation.messages import TrainConfig
from fedmask.federation.weighting import compute_client_weight
from fedmask.models.config import ClassifierConfig, FederatedModelConfig
from fedmask_client.models.local_trainer import LocalTrainer, LocalUpdate, run_local_epochs
from fedmask_simulation.federation.dp_sgd import DpSgdParameters, DpSgdTask


class DpSgdTrainer(LocalTrainer):
    """Trains a classifier with the noise that spends (epsilon, delta) in exactly `rounds` rounds.

    The noise is seeded, so that experiments are reproducible, and evaluations have none. It
    therefore provides no privacy for a real site.
    """

    def __init__(
        self,
        device: torch.device,
        *,
        epsilon: float,
        delta: float,
        max_grad_norm: float,
        rounds: int,
    ) -> None:
        super().__init__(device)
        self._epsilon = epsilon
        self._delta = delta
        self._max_grad_norm = max_grad_norm
        self._rounds = rounds

    @override
    def get_max_groups(self, train_config: TrainConfig) -> None:
        """Set no limit, because the accounting assumes that each group is sampled independently."""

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
        assert isinstance(model_config, ClassifierConfig)
        self.check_state(model_config, state)
        privacy = self._calibrate_parameters(train_config, faces.count_groups(), rng)
        task = DpSgdTask(
            model_config, state, faces, train_config.augment, self.device, privacy=privacy
        )
        weight = compute_client_weight(len(faces), train_config.max_examples)
        return run_local_epochs(task, state, train_config, optimizer_state, rng, weight=weight)

    def _calibrate_parameters(
        self, config: TrainConfig, group_count: int, rng: np.random.Generator
    ) -> DpSgdParameters:
        sample_rate = min(config.batch_size / max(group_count, 1), 1)
        steps_per_epoch = max(min(group_count, config.max_examples) // config.batch_size, 1)
        noise_multiplier = _calibrate_rdp_noise(
            epsilon=self._epsilon,
            delta=self._delta,
            sample_rate=sample_rate,
            steps=max(steps_per_epoch * config.epochs * self._rounds, 1),
        )
        return DpSgdParameters(
            noise_multiplier=noise_multiplier,
            max_grad_norm=self._max_grad_norm,
            sample_rate=sample_rate,
            steps_per_epoch=steps_per_epoch,
            sample_uniform=rng.random,
        )


@cache
def _calibrate_rdp_noise(*, epsilon: float, delta: float, sample_rate: float, steps: int) -> float:
    """Return the noise multiplier with which `steps` steps spend the budget (epsilon, delta)."""
    try:
        # Opacus warns that a wider range of orders may give a tighter bound.
        with warnings.catch_warnings(action="ignore"):
            noise_multiplier: float = get_noise_multiplier(
                target_epsilon=epsilon, target_delta=delta, sample_rate=sample_rate, steps=steps
            )
    except ValueError:
        raise ConfigError(f"epsilon={epsilon}: too small for any noise", "raise it") from None
    return noise_multiplier
