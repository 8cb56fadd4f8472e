"""The deployed ways to train, and the central baseline. None of them sees `--val`."""

import math
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from fedmask.data.face_crops import FaceCrops
from fedmask.federation.evaluation import CELL_COUNT, MAX_EVALUATION_GROUPS
from fedmask.federation.messages import TrainConfig
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.federation.vectors import QuantizedVector
from fedmask.flower.grids import (
    SimulatedGrid,
    create_context,
    create_local_handler,
    get_client_name,
)
from fedmask.models.state import get_state
from fedmask.training.config import AugmentationConfig, Recipe
from fedmask.training.families import ClassifierHandler
from fedmask.training.tasks.frozen_statistics import FrozenStatisticsTask
from fedmask.training.trainer import Trainer
from fedmask_client.config import SiteConfig
from fedmask_client.federation.aggregation import ClearClientAggregator
from fedmask_client.federation.app import create_client_app
from fedmask_client.federation.client import Client, ClientTasks, TaskRequest
from fedmask_client.federation.full_model_tasks import FullModelTasks
from fedmask_client.models.fine_tuning import fine_tune_classifier
from fedmask_client.models.fixed_steps_trainer import FixedStepsTrainer
from fedmask_client.models.local_trainer import LocalTrainer
from fedmask_client.privacy.budget import get_score_noise_multiplier
from fedmask_client.privacy.sampling import UniformSampler, sample_normal
from fedmask_server.config import FederationPrivacyConfig, ServerConfig
from fedmask_server.federation.aggregation import ClearAggregator
from fedmask_server.federation.app import create_server_app
from fedmask_server.federation.sampling import AllClientsSampler
from fedmask_server.federation.state import ServerState
from fedmask_server.federation.state_store import MemoryStateStore
from fedmask_simulation.deployment.predictions import Model
from fedmask_simulation.federation.adapter_tasks import create_simulated_adapter_tasks
from fedmask_simulation.federation.monitor import SimulationMonitor
from fedmask_simulation.federation.partitioning import ClientPartition

# These were chosen on degraded training images, for the highest accuracy under the condition.
_FULL_RATE_FACE_COUNT = 3200  # With fewer faces, the learning rate falls as their square root.
_CENTRAL_RECIPE = Recipe(
    epochs=3,
    batch_size=32,
    learning_rate=0.0005,
    weight_decay=0,
    schedule="cosine",
    augment=AugmentationConfig(zoom=(1, 1), shift=0, rotation=0, mosaic=0, camera=0),
)


@dataclass(frozen=True, kw_only=True)
class _NoisedFullModelTasks(FullModelTasks):
    """Adds a deployed site's noise to each evaluation."""

    noise_multiplier: float
    sample_uniform: UniformSampler

    @override
    def run_task(self, request: TaskRequest) -> QuantizedVector:
        if isinstance(request.offer.task_config, TrainConfig):
            return super().run_task(request)
        faces = self.dataset.load_evaluation_faces()[:MAX_EVALUATION_GROUPS]
        table = self.compare_models(request, faces, faces.group)
        noise = sample_normal(CELL_COUNT, self.sample_uniform)
        return table.add_noise(noise, self.noise_multiplier).encode()


def run_private_federation(
    start: Model,
    sites: Sequence[ClientPartition],
    site_config: SiteConfig,
    server_config: ServerConfig,
    seed: int,
) -> list[Model]:
    """Run `dp_adapter` rounds until the budgets are spent, and return the published versions."""
    tasks = {
        _format_site_name(index): create_simulated_adapter_tasks(
            site_config,
            site.training_faces,
            site.evaluation_faces,
            sample_uniform=np.random.default_rng([seed, index]).random,
        )
        for index, site in enumerate(sites)
    }
    return _run_rounds(start, tasks, server_config, PrivacyMode.DP_ADAPTER, sys.maxsize)


def run_full_model_federation(
    start: Model,
    sites: Sequence[ClientPartition],
    site_config: SiteConfig,
    server_config: ServerConfig,
    seed: int,
) -> list[Model]:
    """Run the `full_model` rounds of one set of labels, and return the published versions."""
    trainer = FixedStepsTrainer(start.device)
    tasks = {
        _format_site_name(index): _NoisedFullModelTasks(
            client_name=_format_site_name(index),
            dataset=site,
            trainer=trainer,
            seed=seed,
            noise_multiplier=get_score_noise_multiplier(site_config.privacy),
            sample_uniform=np.random.default_rng([seed, index]).random,
        )
        for index, site in enumerate(sites)
    }
    max_rounds = min(site_config.max_releases, server_config.max_rounds_per_label_set)
    return _run_rounds(start, tasks, server_config, PrivacyMode.FULL_MODEL, max_rounds)


def train_centrally(start: Model, sites: Sequence[ClientPartition], seed: int) -> Model:
    """Train all parameters on the sites' pooled training faces, without noise."""
    faces = FaceCrops.concatenate(
        [(site.training_faces.crops, site.training_faces.label) for site in sites]
    )
    handler = ClassifierHandler(start.config, start.device)
    task = handler.create_task(start.state, faces, _CENTRAL_RECIPE.augment)
    rate_factor = math.sqrt(min(len(faces) / _FULL_RATE_FACE_COUNT, 1))
    recipe = replace(_CENTRAL_RECIPE, learning_rate=rate_factor * _CENTRAL_RECIPE.learning_rate)
    Trainer(FrozenStatisticsTask(task), recipe, seed).fit()
    return replace(start, state=get_state(task.network))


def tune_alone(start: Model, site: ClientPartition, pseudo_labeled: FaceCrops, seed: int) -> Model:
    """Fine-tune `start` as a site does for itself."""
    state = fine_tune_classifier(
        LocalTrainer(start.device),
        start.to_model_file(),
        site.training_faces,
        pseudo_labeled,
        seed,
        held_out=site.evaluation_faces,
    )
    return replace(start, state=state)


def _run_rounds(
    start: Model,
    tasks: Mapping[str, ClientTasks],
    config: ServerConfig,
    mode: PrivacyMode,
    max_rounds: int,
) -> list[Model]:
    """Run the ServerApp and its gates. Clear sums give the same models as masked ones."""
    rounds = max_rounds if config.rounds is None else min(config.rounds, max_rounds)
    config = replace(config, privacy=FederationPrivacyConfig(mode=mode), rounds=rounds)
    clients = {
        name: Client(name=name, aggregator=ClearClientAggregator(), tasks=site_tasks)
        for name, site_tasks in tasks.items()
    }
    client_app = create_client_app(lambda context: clients[get_client_name(context)])
    versions = []

    def record_version(state: ServerState, _: SimulatedGrid) -> None:
        if state.version == state.completed_rounds:
            versions.append(replace(start, state=state.published))

    handler = create_local_handler(client_app)
    with closing(SimulatedGrid(handler, dict.fromkeys(clients, b""))) as grid:
        app = create_server_app(
            config,
            aggregator=ClearAggregator(min_clients=config.min_sites),
            store=MemoryStateStore(ServerState.from_model(start.to_model_file())),
            sampler=AllClientsSampler(),
            monitor=SimulationMonitor(grid, record_version, warn_if_budgets_end=False),
        )
        app(grid, create_context())
    return versions


def _format_site_name(index: int) -> str:
    return f"site-{index + 1}"
