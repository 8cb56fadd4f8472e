"""Engines, which run the ClientApp on threads of this process or on Ray actors."""

import math
import statistics
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple, Protocol, override

import torch
from flwr.clientapp import ClientApp

from fedmask.common.errors import ConfigError
from fedmask.config.plugins import get_plugin_directory, use_plugin_directory
from fedmask.flower.grids import MessageHandler, create_local_handler
from fedmask.flower.ray_backend import RayActorPool, get_object, open_actor_pool, put_object
from fedmask.models.devices import resolve_device
from fedmask.training.acceleration import retain_freed_memory
from fedmask_client.federation.client import ClientDataset
from fedmask_simulation.config import EngineKind, SimulationConfig
from fedmask_simulation.federation.batched_tasks import CLIENTS_PER_BATCH, MAX_BATCHED_FACES
from fedmask_simulation.federation.clients import create_simulated_client_app

# It is never closed, because its resources last as long as the actor.
_actor_resources = ExitStack()


class Workers(NamedTuple):
    """The handler of a run's messages, and the `SimulatedGrid`'s worker count and batch size."""

    handler: MessageHandler
    concurrency: int
    batch_size: int = 1


class Engine(Protocol):
    """Provides the workers for one run after another."""

    def create_workers(
        self,
        config: SimulationConfig,
        datasets: Mapping[str, ClientDataset],
        private_keys: Mapping[str, bytes],
    ) -> Workers:
        """Create a run's workers, given its clients' datasets and identity keys by name."""


class LocalEngine(Engine):
    """Runs the clients on threads of this process."""

    @override
    def create_workers(
        self,
        config: SimulationConfig,
        datasets: Mapping[str, ClientDataset],
        private_keys: Mapping[str, bytes],
    ) -> Workers:
        core_count = torch.get_num_threads()
        max_workers = config.worker_count or _get_default_worker_count(config, core_count)
        batch_size = CLIENTS_PER_BATCH if should_batch_clients(config, datasets) else 1
        batch_count = math.ceil((config.participant_count or len(datasets)) / batch_size)
        concurrency = min(max_workers, batch_count)
        threads_per_worker = max(core_count // (config.worker_count or concurrency), 1)
        app = create_simulated_client_app(
            config,
            datasets.__getitem__,
            private_keys,
            threads_per_worker=threads_per_worker,
            batch_clients=batch_size > 1,
        )
        return Workers(create_local_handler(app), concurrency, batch_size)


class RayEngine(Engine):
    """Runs the clients on Ray actors, which fetch a client's dataset from the object store."""

    def __init__(self, pool: RayActorPool) -> None:
        self._pool = pool

    @override
    def create_workers(
        self,
        config: SimulationConfig,
        datasets: Mapping[str, ClientDataset],
        private_keys: Mapping[str, bytes],
    ) -> Workers:
        references = {name: put_object(dataset) for name, dataset in datasets.items()}
        actor_config = replace(config, device=get_actor_device_name(config))
        run = _RayRun(actor_config, references, private_keys, get_plugin_directory())
        handler = self._pool.create_handler(partial(_create_actor_app, put_object(run)))
        return Workers(handler, self._pool.actor_count)


@contextmanager
def open_engine(config: SimulationConfig) -> Iterator[Engine]:
    """Start the engine that `config.engine` and `config.ray` describe, until the block ends."""
    retain_freed_memory()
    if config.engine is EngineKind.LOCAL:
        yield LocalEngine()
        return
    with open_actor_pool(config.ray.address, cpus=config.ray.cpus, gpus=config.ray.gpus) as pool:
        yield RayEngine(pool)


def get_actor_device_name(config: SimulationConfig) -> str:
    """Return the `device` setting of a Ray actor, whose reserved GPU is always its first."""
    if not config.device.startswith("cuda"):
        return config.device
    if not config.ray.gpus:
        raise ConfigError(
            f"device={config.device}: with ray.gpus=0, the clients have no GPU",
            "set ray.gpus, for example to 0.25",
        )
    return "cuda"


def should_batch_clients(config: SimulationConfig, datasets: Mapping[str, ClientDataset]) -> bool:
    """Return whether `BatchedTasks` support a run, and most of its clients are small enough.

    It does not depend on the worker count, which therefore does not change the batches.
    """
    needs_plain_tasks = (
        config.needs_sequential_training
        or config.trains_adapter
        or config.epsilon
        or config.teacher
        or config.compile
        or resolve_device(config.device).type != "cpu"
    )
    if needs_plain_tasks or (config.participant_count or len(datasets)) < 2 * CLIENTS_PER_BATCH:
        return False
    face_counts = [dataset.get_training_size()[0] for dataset in datasets.values()]
    return statistics.median(face_counts) <= MAX_BATCHED_FACES


def _get_default_worker_count(config: SimulationConfig, core_count: int) -> int:
    """Use one worker per core if possible, since a small network scales poorly across cores."""
    if config.compile or resolve_device(config.device).type == "cuda":
        return 1
    if config.needs_sequential_training:
        return 1
    return core_count


class _RayRun(NamedTuple):
    config: SimulationConfig
    dataset_references: Mapping[str, object]
    private_keys: Mapping[str, bytes]
    plugin_directory: Path | None


@lru_cache(maxsize=1)
def _create_actor_app(run_reference: object) -> ClientApp:
    """Create an actor's app. Flower calls this for each message, so the result is cached."""
    run: _RayRun = get_object(run_reference)
    retain_freed_memory()
    _actor_resources.enter_context(use_plugin_directory(run.plugin_directory))
    return create_simulated_client_app(
        run.config,
        lambda name: get_object(run.dataset_references[name]),
        run.private_keys,
        threads_per_worker=run.config.ray.cpus,
    )
