"""Training clients that take one step in a round, which therefore starts from shared weights."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from fedmask.common.arrays import StateDict
from fedmask.data.face_crops import FaceCrops
from fedmask.federation.messages import TrainConfig
from fedmask.federation.weighting import compute_client_weight
from fedmask.models.config import SrnetConfig
from fedmask.models.factory import build_network
from fedmask.models.state import set_state
from fedmask.training.optim.base import is_decayed
from fedmask.training.optim.optimizers import ADAM_EPSILON
from fedmask.training.optim.schedule import compute_learning_rates
from fedmask.training.steps import MAX_GRAD_NORM, StepRunner
from fedmask.training.tasks.classification import ClassificationTask, Classifier
from fedmask.training.trainer import create_epoch_rng
from fedmask_client.models.local_trainer import (
    LocalUpdate,
    compute_batch_norm_momentum,
    create_local_recipe,
    sample_training_seed,
)
from fedmask_simulation.federation.batched_network import BatchedNetwork, ClientGradients


class OneStepTrainer:
    """Computes what `LocalTrainer.train` does, on the CPU. `start_round` must be called first."""

    def __init__(self, model_config: SrnetConfig) -> None:
        self._classifier = Classifier(
            model_config, build_network(model_config), torch.device("cpu")
        )
        momentum = compute_batch_norm_momentum(step_count=1)
        self._batched_network = BatchedNetwork(self._classifier.network, momentum)
        # The optimizers update a second network, which has the memory layout of a delta.
        self._client_network = build_network(model_config)
        self._parameters = dict(self._client_network.named_parameters())

    def start_round(self, state: StateDict, config: TrainConfig) -> None:
        """Set the weights that the clients have received, and their settings."""
        set_state(self._classifier.network, state)
        self._config = config
        self._recipe = create_local_recipe(config)
        self._steps = StepRunner(self._client_network, self._recipe)
        self._initial_tensors = {name: torch.tensor(array) for name, array in state.items()}

    def compute_gradients(
        self, clients: Sequence[tuple[FaceCrops, np.random.Generator]]
    ) -> Iterator[ClientGradients]:
        """Yield the gradients of each client, given its faces and its round's generator."""
        config = self._config
        batches = []
        loss_functions = []
        for faces, rng in clients:
            task = ClassificationTask(
                self._classifier, faces, config.augment, max_epoch_size=config.max_examples
            )
            epoch_rng = create_epoch_rng(sample_training_seed(rng), 0)
            ((bgr, labels),) = task.iterate_batches(config.batch_size, epoch_rng)
            batches.append(bgr)
            loss_functions.append(partial(_compute_loss, task, labels))
        return self._batched_network.compute_gradients(batches, loss_functions)

    @torch.no_grad()
    def compute_update(
        self, result: ClientGradients, face_count: int, optimizer_state: StateDict
    ) -> LocalUpdate:
        """Take a client's optimizer step from the shared weights. It consumes `result`."""
        config = self._config
        kept_state: StateDict = {}
        if config.optimizer == "adam" and not config.keep_optimizer_state:
            deltas = self._compute_first_adam_step(result.gradients)
        else:
            self._steps.optimizers.load_state(optimizer_state)
            deltas = self._compute_step(result.gradients)
            if config.keep_optimizer_state:
                kept_state = self._steps.optimizers.get_state()
        for name, statistic in result.statistics.items():
            deltas[name] = statistic - self._initial_tensors[name]
        delta: StateDict = {name: tensor.numpy() for name, tensor in deltas.items()}
        weight = compute_client_weight(face_count, config.max_examples)
        return LocalUpdate(delta, weight, kept_state, result.loss)

    def _compute_step(self, gradients: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the change of each parameter in a step of the optimizers."""
        values: list[Tensor] = list(self._parameters.values())
        initial_values = [self._initial_tensors[name] for name in self._parameters]
        torch._foreach_copy_(values, initial_values)
        for name, parameter in self._parameters.items():
            parameter.grad = gradients[name]
        self._steps.apply_gradients(compute_learning_rates(self._recipe, 0))
        return dict(zip(self._parameters, torch._foreach_sub(values, initial_values), strict=True))

    def _compute_first_adam_step(self, gradients: dict[str, Tensor]) -> dict[str, Tensor]:
        """Replace each gradient g by -lr (g / (|g| + epsilon) + weight_decay w), in place.

        That is `_compute_step` for a new AdamW, without the memory traffic of its moments.
        """
        norm = float(nn.utils.get_total_norm(list(gradients.values()), foreach=True))
        # Clipping divides the gradients, which is the same as multiplying epsilon.
        epsilon = ADAM_EPSILON * max(norm / MAX_GRAD_NORM, 1)
        learning_rate = self._config.learning_rate
        for name, gradient in gradients.items():
            gradient.div_(gradient.abs().add_(epsilon))
            if is_decayed(gradient):
                gradient.add_(self._initial_tensors[name], alpha=self._config.weight_decay)
            gradient.mul_(-learning_rate)
        return gradients


def _compute_loss(task: ClassificationTask, labels: Tensor, logits: Tensor) -> Tensor:
    return torch.stack(list(task.compute_label_losses(logits, labels).values())).sum()
