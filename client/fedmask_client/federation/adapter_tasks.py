"""The tasks of `dp_adapter` mode: noised gradient sums and noised evaluations.

Each task validates the weights, commits its charge, and only then reads data. From there on it
returns a noised vector whatever happens, because any other reply would depend on the data.
"""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from fedmask.common.arrays import BoolArray, StateDict
from fedmask.data.face_crops import FaceCrops
from fedmask.federation.adapter import GradientSum
from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask.federation.evaluation import CELL_COUNT, EvaluationTable
from fedmask.federation.messages import EvaluateConfig, Offer
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.federation.vectors import QuantizedVector
from fedmask.models.config import SrnetConfig
from fedmask.models.devices import resolve_device, select_task_device
from fedmask.models.factory import restore_network
from fedmask.models.serialization import select_prefixed
from fedmask.models.state import StateMismatchError
from fedmask.training.tasks.classification import Classifier
from fedmask.vision.labels import UNLABELED
from fedmask_client.config import SiteConfig
from fedmask_client.federation.client import TaskRequest
from fedmask_client.privacy.adapter_gradients import compute_gradient_sum
from fedmask_client.privacy.budget import Allowance, PrivacyBudget
from fedmask_client.privacy.fallback import compute_or_default
from fedmask_client.privacy.group_source import GroupSource, SiteGroupSource
from fedmask_client.privacy.group_statistics import (
    add_pseudo_labels,
    sum_gradients,
    tabulate_outcomes,
)
from fedmask_client.privacy.sampling import UniformSampler, sample_normal, sample_system_uniform
from fedmask_client.privacy.timing import pad_duration
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.ledger_file import LedgerFile

_SEED_WORD_COUNT = 4


class _CachedFaces(NamedTuple):
    generation: str
    revision: object
    faces: FaceCrops


class AdapterTasks:
    """A client's `ClientTasks` under differential privacy, for any weights that a server sends.

    Args:
        config: It uses `privacy`, `min_labels`, `self_training` and `device`.
        source: The client's tracks and images.
        ledger: Where their charges are recorded.
        sample_uniform: The source of all randomness. Whoever can reproduce it can remove the noise.
        pad_time: Whether a task hides its duration: it processes the groups that contribute
            nothing too, and lasts until its duration is a power of 2.
    """

    privacy_mode: ClassVar[PrivacyMode] = PrivacyMode.DP_ADAPTER

    def __init__(
        self,
        config: SiteConfig,
        source: GroupSource,
        ledger: LedgerFile,
        *,
        sample_uniform: UniformSampler = sample_system_uniform,
        pad_time: bool = True,
    ) -> None:
        self._config = config
        self._source = source
        self._ledger = ledger
        self._sample_uniform = sample_uniform
        self._pad_time = pad_time
        self._device = resolve_device(config.device)
        self._budget = PrivacyBudget(config, ledger, source)
        self._cache: _CachedFaces | None = None

    def check_offer(self, offer: Offer) -> None:
        """Raise `RequestRejectedError` unless the site has a generation for the offered task."""
        _get_model_config(offer)
        if isinstance(offer.task_config, EvaluateConfig):
            self._budget.check_evaluation()
        else:
            self._budget.check_training()

    def run_task(self, request: TaskRequest) -> QuantizedVector:
        """Return an encoded `GradientSum` or `EvaluationTable`."""
        model_config = _get_model_config(request.offer)
        with pad_duration() if self._pad_time else nullcontext():
            if isinstance(request.offer.task_config, EvaluateConfig):
                return self.release_evaluation(model_config, request.payload_state).encode()
            return self.release_gradient(model_config, request.payload_state).encode()

    def release_gradient(self, model_config: SrnetConfig, state: StateDict) -> GradientSum:
        """Charge one step, and return the noised gradient sum at `state`, scaled by `weight`."""
        privacy = self._config.privacy
        classifier = self._restore_classifier(model_config, state)
        zero = GradientSum.create_zero(state)
        compute = partial(
            compute_gradient_sum,
            model_config,
            state,
            max_grad_norm=privacy.max_grad_norm,
            device=classifier.device,
            rng=np.random.default_rng(self._sample_uniform(_SEED_WORD_COUNT).view(np.uint64)),
        )
        allowance = self._budget.charge_training()
        charge = allowance.entry.charge

        def compute_exact_sum() -> GradientSum:
            is_sampled = self._sample_uniform(len(allowance.digests)) < charge.sample_rate
            faces = self._get_training_faces(allowance, classifier)
            faces = _mask_labels(faces, is_kept=is_sampled[faces.group])
            # Skipping groups would show in the reply time which are confident, or were sampled.
            return sum_gradients(compute, faces if self._pad_time else _select_labeled(faces))

        exact = compute_or_default(compute_exact_sum, zero)
        noise = sample_normal(len(zero.gradient) + 1, self._sample_uniform)
        total = exact.add_noise(noise, charge.noise_multiplier)
        weight = privacy.weight
        return GradientSum(
            weight * total.gradient, weight * total.group_count, weight**2 * total.noise_variance
        )

    def release_evaluation(self, model_config: SrnetConfig, payload: StateDict) -> EvaluationTable:
        """Charge one evaluation, and return its noised table; zeros if its budget is spent."""
        candidate = self._restore_classifier(model_config, select_prefixed(payload, "candidate"))
        published = self._restore_classifier(model_config, select_prefixed(payload, "published"))
        self._cache = None  # The round has ended, and the next may be a long time away.
        allowance = self._budget.charge_evaluation()
        if allowance is None:
            return EvaluationTable()

        def compute_exact_table() -> EvaluationTable:
            faces = self._claim_faces(allowance, self._source.load_groups(allowance.digests))
            return tabulate_outcomes(
                _select_labeled(faces), candidate=candidate, published=published
            )

        exact = compute_or_default(compute_exact_table, EvaluationTable())
        noise = sample_normal(CELL_COUNT, self._sample_uniform)
        return exact.add_noise(noise, allowance.entry.charge.noise_multiplier)

    def _get_training_faces(self, allowance: Allowance, classifier: Classifier) -> FaceCrops:
        """Return the generation's faces, which are decrypted again only if they have changed."""
        generation = allowance.entry.generation
        revision = self._source.get_revision()
        cache = self._cache
        if cache and cache.generation == generation and cache.revision == revision:
            return cache.faces
        self._cache = None
        faces = add_pseudo_labels(self._source.load_groups(allowance.digests), classifier)
        self._cache = _CachedFaces(generation, revision, self._claim_faces(allowance, faces))
        return self._cache.faces

    def _claim_faces(self, allowance: Allowance, faces: FaceCrops) -> FaceCrops:
        """Claim the labeled `faces` that no other generation has used, and unlabel the others."""
        is_labeled = faces.label != UNLABELED
        digests = np.array(allowance.digests, object)[faces.group]
        claimed = self._ledger.claim_groups(allowance.entry.generation, set(digests[is_labeled]))
        is_claimed = np.array([digest in claimed for digest in digests], bool)
        return _mask_labels(faces, is_kept=is_claimed)

    def _restore_classifier(self, model_config: SrnetConfig, state: StateDict) -> Classifier:
        device = select_task_device(self._device)
        try:
            return Classifier(model_config, restore_network(model_config, state), device)
        except StateMismatchError as error:
            raise RequestRejectedError(RejectionCode.MODEL_STATE_MISMATCH, error.cause) from None


def create_adapter_tasks(directory: SiteDirectory, config: SiteConfig) -> AdapterTasks:
    """Create a deployed site's tasks, or raise `StorageError`."""
    directory.prepare_state_directory()
    return AdapterTasks(config, SiteGroupSource(directory), directory.ledger)


def _mask_labels(faces: FaceCrops, *, is_kept: BoolArray) -> FaceCrops:
    return replace(faces, label=np.where(is_kept, faces.label, UNLABELED))


def _select_labeled(faces: FaceCrops) -> FaceCrops:
    return faces[faces.label != UNLABELED]


def _get_model_config(offer: Offer) -> SrnetConfig:
    if not isinstance(offer.model, SrnetConfig):
        raise RequestRejectedError(
            RejectionCode.MODEL_NOT_ALLOWED, "privacy.mode=dp_adapter trains only model=srnet"
        )
    return offer.model
