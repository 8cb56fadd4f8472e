"""The tasks of `full_model` mode as the DRFL paper has them, without a deployed site's limits."""

import secrets
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fedmask.common.arrays import IntArray, StateDict
from fedmask.data.face_crops import FaceCrops
from fedmask.federation.evaluation import EvaluationTable, count_outcomes
from fedmask.federation.messages import Offer, TrainConfig
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.federation.quantization import encode_update
from fedmask.federation.vectors import QuantizedVector
from fedmask.models.serialization import select_prefixed
from fedmask_client.federation.client import ClientDataset, TaskRequest
from fedmask_client.models.local_trainer import LocalTrainer, LocalUpdate

_SEED_BITS = 128


@dataclass(frozen=True, kw_only=True)
class FullModelTasks:
    """Trains all parameters, and evaluates without noise. A failure becomes a rejection.

    With `seed=None`, each task gets a new secret seed.
    """

    privacy_mode: ClassVar[PrivacyMode] = PrivacyMode.FULL_MODEL

    client_name: str
    dataset: ClientDataset
    trainer: LocalTrainer
    seed: int | None = None

    def check_offer(self, offer: Offer) -> None:
        """Accept every offer."""

    def run_task(self, request: TaskRequest) -> QuantizedVector:
        """Return the encoded update, or the evaluation table in which each face counts as 1."""
        config = request.offer.task_config
        if isinstance(config, TrainConfig):
            return self.compute_update(request, config)
        return self.compare_models(request, self.dataset.load_evaluation_faces()).encode()

    def compute_update(self, request: TaskRequest, config: TrainConfig) -> QuantizedVector:
        """Train for one round, and then weight, clip and quantize the delta."""
        model_config = request.offer.model
        rng = self.create_rng(self.client_name, request.offer.round_number)
        optimizer_state: StateDict = {}
        if config.keep_optimizer_state:
            optimizer_state = request.client_state.load_optimizer_state(model_config)

        update = self.train_model(request, config, optimizer_state, rng)
        vector = encode_update(update.delta, update.weight, config, request.client_count, rng)
        request.client_state.save_optimizer_state(model_config, update.optimizer_state)
        request.client_state.record_train_loss(update.loss)
        return vector

    def train_model(
        self,
        request: TaskRequest,
        config: TrainConfig,
        optimizer_state: StateDict,
        rng: np.random.Generator,
    ) -> LocalUpdate:
        """Train the weights of `request` on the client's faces."""
        faces = self.dataset.load_training_faces(self.trainer.get_max_groups(config))
        return self.trainer.train(
            request.offer.model, request.payload_state, faces, config, optimizer_state, rng
        )

    def compare_models(
        self, request: TaskRequest, faces: FaceCrops, groups: IntArray | None = None
    ) -> EvaluationTable:
        """Tabulate both models of `request`. Without (n,) `groups`, each face is its own group."""
        candidate, published = (
            self.trainer.compute_correct_mask(request.offer.model, state, faces)
            for state in select_evaluated_states(request)
        )
        if groups is None:
            groups = np.arange(len(candidate))
        return count_outcomes(candidate=candidate, published=published, groups=groups)

    def create_rng(self, client_name: str, round_number: int) -> np.random.Generator:
        """Create the generator of a client's training and quantization in one round."""
        seed = secrets.randbits(_SEED_BITS) if self.seed is None else self.seed
        return np.random.default_rng([seed, round_number, *client_name.encode()])


def select_evaluated_states(request: TaskRequest) -> tuple[StateDict, StateDict]:
    """Return the weights of the candidate and of the published model in an evaluation."""
    state = request.payload_state
    return select_prefixed(state, "candidate"), select_prefixed(state, "published")
