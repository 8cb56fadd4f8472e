"""The tasks of `full_model` mode within the limits that a deployed site enforces."""

from dataclasses import replace
from functools import partial
from typing import ClassVar

import numpy as np

from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask.federation.evaluation import CELL_COUNT, MAX_EVALUATION_GROUPS, EvaluationTable
from fedmask.federation.messages import Offer, TrainConfig
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.federation.quantization import encode_update
from fedmask.federation.vectors import QuantizedVector
from fedmask.models.devices import resolve_device
from fedmask_client.config import SiteConfig
from fedmask_client.federation.client import TaskRequest
from fedmask_client.federation.full_model_tasks import FullModelTasks, select_evaluated_states
from fedmask_client.models.fixed_steps_trainer import FixedStepsTrainer, get_epoch_size
from fedmask_client.privacy.budget import get_score_noise_multiplier
from fedmask_client.privacy.fallback import compute_or_default
from fedmask_client.privacy.sampling import sample_normal
from fedmask_client.privacy.timing import pad_duration
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.splits import DataSplit

# An update from few examples or a single step is much easier to invert (Geiping et al. 2020).
MIN_BATCH_SIZE = 8
MIN_EPOCH_SIZE = 64
MIN_STEPS_PER_EPOCH = 4


class SiteFullModelTasks:
    """Limits and counts the releases, adds noise to evaluations, and hides failures.

    A rejection depends only on the request, the settings, the counters and `min_labels`.
    `seed` is for tests, and determines the training but never the noise.
    """

    privacy_mode: ClassVar[PrivacyMode] = PrivacyMode.FULL_MODEL

    def __init__(
        self, directory: SiteDirectory, config: SiteConfig, *, seed: int | None = None
    ) -> None:
        self._config = config
        self._releases = directory.releases
        self._store = directory.open_crop_store()
        self._trainer = FixedStepsTrainer(resolve_device(config.device))
        self._tasks = FullModelTasks(
            client_name=directory.invite.site, dataset=self._store, trainer=self._trainer, seed=seed
        )

    def check_offer(self, offer: Offer) -> None:
        """Check the number of labels, the amount of training, and the release counter."""
        if self._store.get_training_size().face_count < self._config.min_labels:
            raise RequestRejectedError(
                RejectionCode.TOO_FEW_LABELS,
                f"fewer than {self._config.min_labels} labeled faces to train on",
            )
        task_config = offer.task_config
        max_releases = self._config.max_releases
        if isinstance(task_config, TrainConfig):
            self._check_training(task_config)
            max_releases = min(max_releases, task_config.max_rounds_per_label_set or max_releases)
            split = DataSplit.TRAINING
        else:
            split = DataSplit.EVALUATION
        if self._releases.get_count(split) >= max_releases:
            raise RequestRejectedError(
                RejectionCode.NO_NEW_LABELS,
                f"no new labels, and the limit on releases ({max_releases}) is reached",
            )

    def run_task(self, request: TaskRequest) -> QuantizedVector:
        """Count a release, and return the update or the noised evaluation table."""
        self.check_offer(request.offer)  # The labels may have been erased since the offer.
        task_config = request.offer.task_config
        with pad_duration():
            if isinstance(task_config, TrainConfig):
                return self._train_model(request, task_config)
            return self._evaluate_models(request)

    def _check_training(self, config: TrainConfig) -> None:
        if config.epochs > self._config.max_epochs:
            raise RequestRejectedError(
                RejectionCode.TOO_MANY_EPOCHS,
                f"this site trains at most {self._config.max_epochs} epochs per round",
            )
        epoch_size = get_epoch_size(config)
        if epoch_size < MIN_EPOCH_SIZE:
            raise RequestRejectedError(
                RejectionCode.TRAINING_TOO_SMALL,
                f"cap={config.max_examples}: this site needs at least {MIN_EPOCH_SIZE}",
                "raise cap at the server",
            )
        max_batch_size = epoch_size // MIN_STEPS_PER_EPOCH
        if not MIN_BATCH_SIZE <= config.batch_size <= max_batch_size:
            raise RequestRejectedError(
                RejectionCode.TRAINING_TOO_SMALL,
                f"batch_size={config.batch_size}: this site needs at least {MIN_BATCH_SIZE}, and "
                f"at most {max_batch_size} for {MIN_STEPS_PER_EPOCH} steps in an epoch",
                "change batch_size at the server",
            )

    def _train_model(self, request: TaskRequest, config: TrainConfig) -> QuantizedVector:
        # In an attempt that it abandons, a server can inflate Adam's second moments at chosen
        # sites. If they kept those, the next sum would consist of the remaining site's delta.
        config = replace(config, keep_optimizer_state=False)
        state = request.payload_state
        self._trainer.check_state(request.offer.model, state)
        zero_delta = {name: np.zeros(array.shape) for name, array in state.items()}
        # The weight stays 1, so that the sum of the weights does not count the failures.
        zero_update = encode_update(
            zero_delta, 1, config, request.client_count, np.random.default_rng()
        )
        self._releases.add_release(DataSplit.TRAINING)
        return compute_or_default(partial(self._tasks.compute_update, request, config), zero_update)

    def _evaluate_models(self, request: TaskRequest) -> QuantizedVector:
        for state in select_evaluated_states(request):
            self._trainer.check_state(request.offer.model, state)

        def compute_table() -> EvaluationTable:
            faces = self._store.load_evaluation_faces(MAX_EVALUATION_GROUPS)
            return self._tasks.compare_models(request, faces, faces.group)

        self._releases.add_release(DataSplit.EVALUATION)
        table = compute_or_default(compute_table, EvaluationTable())
        multiplier = get_score_noise_multiplier(self._config.privacy)
        return table.add_noise(sample_normal(CELL_COUNT), multiplier).encode()
