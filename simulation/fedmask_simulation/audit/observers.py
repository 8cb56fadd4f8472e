"""A server that reads the unmasked releases of one site, in either privacy mode.

That is what a server learns if all other members of the cohort collude with it.
"""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Protocol, override

import numpy as np

from fedmask.common.arrays import BoolArray, FloatArray, StateDict
from fedmask.common.errors import ConfigError
from fedmask.common.hashing import compute_sha256
from fedmask.data.face_crops import FaceCrops
from fedmask.federation.adapter import GradientSum, flatten_adapter
from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask.federation.messages import (
    AggregationMode,
    GradientConfig,
    Offer,
    TaskConfig,
    TrainConfig,
)
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.federation.quantization import decode_mean_update, is_running_statistic
from fedmask.federation.vectors import QuantizedVector
from fedmask.flower.grids import create_context
from fedmask.models.config import SrnetConfig
from fedmask.models.devices import resolve_device
from fedmask.models.serialization import ModelFile, serialize_state
from fedmask.training.config import AugmentationConfig
from fedmask_client.config import SiteConfig
from fedmask_client.federation.adapter_tasks import AdapterTasks
from fedmask_client.federation.client import ClientDataset, ClientTasks, TaskRequest
from fedmask_client.federation.full_model_tasks import FullModelTasks
from fedmask_client.federation.state import ClientState
from fedmask_client.models.fixed_steps_trainer import FixedStepsTrainer
from fedmask_client.storage.ledger import LEDGER_FILE
from fedmask_client.storage.ledger_file import LedgerFile, PrivacyCharge
from fedmask_client.storage.splits import DataSplit
from fedmask_server.federation.adapter_optimizer import AdapterOptimizer
from fedmask_server.federation.full_model_training import create_train_config
from fedmask_server.federation.initialization import is_trained
from fedmask_server.federation.state import ServerState
from fedmask_simulation.audit.config import AuditSettings
from fedmask_simulation.federation.adapter_tasks import InMemoryGroupSource

_MAX_RELEASES = 1000  # the upper limit of `privacy.steps`
_SEED_UPPER_BOUND = 2**62
_MEDIAN_QUANTILE = 0.5
# With these, an update is close to the sign of the gradient at the weights that were sent.
_MALICIOUS_LEARNING_RATE = 1e-6
_NO_AUGMENTATION = AugmentationConfig(zoom=(1, 1), shift=0, rotation=0, mosaic=0, camera=0)


class Observation(NamedTuple):
    """What the server has after one run.

    Attributes:
        gradients: (k, d) releases, with the sign of the loss's gradient.
        weights: The server's final model.
        charges: What the site's ledger has recorded; empty in `full_model` mode.
    """

    gradients: FloatArray
    weights: StateDict
    charges: list[PrivacyCharge]


class Observer(Protocol):
    """Runs a new site for each observation."""

    def observe_releases(
        self,
        faces: FaceCrops,
        is_member: BoolArray,
        rng: np.random.Generator,
        *,
        add_noise: bool = True,
        max_releases: int = _MAX_RELEASES,
    ) -> Observation:
        """Request releases about `faces[is_member]` until the site declines. A face is a group."""


def create_observer(settings: AuditSettings, model: ModelFile, *, is_malicious: bool) -> Observer:
    """Create a server that trains `model` or, if `is_malicious`, sends it in every request."""
    if settings.site.privacy.mode is PrivacyMode.DP_ADAPTER:
        return _AdapterObserver(settings, model, is_malicious)
    return _FullModelObserver(settings, model, is_malicious)


def list_parameter_names(state: StateDict) -> list[str]:
    """Return the keys of `state` in the order of a `full_model` observation's gradients."""
    return sorted(name for name in state if not is_running_statistic(name))


class _ZeroOutGroupSource(InMemoryGroupSource):
    """A non-member has a slot and contributes nothing, as in the guarantee's adjacency."""

    def __init__(self, faces: FaceCrops, is_member: BoolArray) -> None:
        super().__init__(replace(faces, group=np.arange(len(faces))), faces[:0])
        slots = zip(self.list_slots(), is_member, strict=True)
        self._member_digests = {slot.digest for slot, is_included in slots if is_included}

    @override
    def load_groups(self, digests: Sequence[bytes]) -> FaceCrops:
        faces = super().load_groups(digests)
        return faces[np.array([digests[group] in self._member_digests for group in faces.group])]


@dataclass(frozen=True)
class _AdapterObserver(Observer):
    settings: AuditSettings
    model: ModelFile
    is_malicious: bool

    @override
    def observe_releases(
        self,
        faces: FaceCrops,
        is_member: BoolArray,
        rng: np.random.Generator,
        *,
        add_noise: bool = True,
        max_releases: int = _MAX_RELEASES,
    ) -> Observation:
        noise_count = len(flatten_adapter(self.model.state)) + 1

        def sample_uniform(count: int) -> FloatArray:
            # The median of a normal distribution is 0. Draws of other sizes stay random.
            if count == noise_count and not add_noise:
                return np.full(count, _MEDIAN_QUANTILE)
            return rng.random(count)

        with tempfile.TemporaryDirectory(prefix="fedmask-audit-") as directory:
            ledger = LedgerFile(Path(directory, LEDGER_FILE))
            tasks = AdapterTasks(
                self._create_site_config(add_noise=add_noise),
                _ZeroOutGroupSource(faces, is_member),
                ledger,
                sample_uniform=sample_uniform,
                pad_time=False,
            )
            gradients, weights = self._run_steps(tasks, max_releases)
            generation = ledger.get_current_generation()
            assert generation
            charges = ledger.list_charges(generation, DataSplit.TRAINING)
        return Observation(np.array(gradients), weights, charges)

    def _create_site_config(self, *, add_noise: bool) -> SiteConfig:
        site = self.settings.site
        # Subsampling is also noise. `min_labels` counts slots, and so does not limit members.
        privacy = site.privacy if add_noise else replace(site.privacy, batch_size=None)
        return replace(site, privacy=privacy, min_labels=1)

    def _run_steps(
        self, tasks: AdapterTasks, max_releases: int
    ) -> tuple[list[FloatArray], StateDict]:
        weights = self.model.state
        client_state = ClientState(create_context())
        gradients: list[FloatArray] = []
        for step_index in range(max_releases):
            round_index, step_in_round = divmod(step_index, self.settings.server.steps)
            if not step_in_round:
                optimizer = AdapterOptimizer(weights, anchor=self.model.state)
            model = replace(self.model, state=weights)
            try:
                vector = _request_release(tasks, model, GradientConfig(), round_index, client_state)
            except RequestRejectedError as error:
                if gradients and error.code is RejectionCode.PRIVACY_BUDGET_EXHAUSTED:
                    break
                raise
            total = GradientSum.decode(vector)
            gradients.append(total.gradient)
            if not self.is_malicious:
                optimizer.apply_gradient(total)
                weights = optimizer.get_weights()
        return gradients, weights


@dataclass(frozen=True)
class _MemberDataset(ClientDataset):
    faces: FaceCrops

    @override
    def load_training_faces(self, max_groups: int | None = None) -> FaceCrops:
        return self.faces

    @override
    def load_evaluation_faces(self) -> FaceCrops:
        return self.faces[:0]

    @override
    def get_training_size(self) -> tuple[int, int]:
        return len(self.faces), len(self.faces)


@dataclass(frozen=True)
class _FullModelObserver(Observer):
    """The site sends `max_releases` updates and adds no noise. An honest server adds each one."""

    settings: AuditSettings
    model: ModelFile
    is_malicious: bool

    @override
    def observe_releases(
        self,
        faces: FaceCrops,
        is_member: BoolArray,
        rng: np.random.Generator,
        *,
        add_noise: bool = True,
        max_releases: int = _MAX_RELEASES,
    ) -> Observation:
        site = self.settings.site
        tasks = FullModelTasks(
            client_name="audit",
            dataset=_MemberDataset(faces[is_member]),
            trainer=FixedStepsTrainer(resolve_device(site.device)),
            seed=int(rng.integers(_SEED_UPPER_BOUND)),
        )
        train_config = self._create_train_config()
        client_state = ClientState(create_context())
        weights = self.model.state
        names = list_parameter_names(weights)
        gradients = []
        for round_index in range(min(max_releases, site.max_releases)):
            model = replace(self.model, state=weights)
            vector = _request_release(tasks, model, train_config, round_index, client_state)
            delta = decode_mean_update(vector, weights, train_config, client_count=1).delta
            gradients.append(-np.concatenate([delta[name].ravel() for name in names]))
            if not self.is_malicious:
                weights = {name: weights[name] + delta[name] for name in weights}
        return Observation(np.array(gradients), weights, [])

    def _create_train_config(self) -> TrainConfig:
        # A server may request any width, and 8 bits would hide part of the leakage.
        config = replace(self.settings.server, bits=self.settings.server.bits or 16)
        if not config.epochs:
            raise ConfigError("epochs=0: the site would not train", "pass epochs=1")
        if self.is_malicious:
            config = replace(
                config,
                learning_rate=_MALICIOUS_LEARNING_RATE,
                weight_decay=0,
                optimizer="adam",
                augment=_NO_AUGMENTATION,
            )
        return create_train_config(
            config,
            ServerState.from_model(self.model),
            client_count=1,
            proximal_mu=0,
            freeze_statistics=self.is_malicious or (config.gates and is_trained(self.model.state)),
        )


def _request_release(
    tasks: ClientTasks,
    model: ModelFile,
    task_config: TaskConfig,
    round_index: int,
    client_state: ClientState,
) -> QuantizedVector:
    """Offer one task, and return the encoded vector that the site would mask."""
    assert isinstance(model.config, SrnetConfig)
    offer = Offer(
        attempt_id=f"{round_index:032x}",
        round_number=round_index + 1,
        aggregation_mode=AggregationMode.CLEAR,
        privacy_mode=tasks.privacy_mode,
        model=model.config,
        model_sha256=compute_sha256(serialize_state(model.state)),
        task_config=task_config,
    )
    tasks.check_offer(offer)
    return tasks.run_task(TaskRequest(offer, model.state, 1, client_state))
