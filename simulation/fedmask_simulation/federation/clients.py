"""Creating simulated clients from a description that can be sent to any worker."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from flwr.app import Context
from flwr.clientapp import ClientApp

from fedmask.config.loader import load_config
from fedmask.crypto.identity import parse_identity_key
from fedmask.flower.grids import get_client_name
from fedmask.models.devices import resolve_device
from fedmask_client.config import SiteConfig
from fedmask_client.federation.adapter_tasks import AdapterTasks
from fedmask_client.federation.aggregation import (
    ClearClientAggregator,
    ClientAggregator,
    SecureClientAggregator,
)
from fedmask_client.federation.app import create_client_app
from fedmask_client.federation.client import Client, ClientDataset, ClientTasks
from fedmask_client.federation.full_model_tasks import FullModelTasks
from fedmask_client.models.local_trainer import LocalTrainer
from fedmask_simulation.config import SimulationConfig
from fedmask_simulation.federation.adapter_tasks import create_simulated_adapter_tasks
from fedmask_simulation.federation.batched_tasks import BatchedTasks, WorkerState
from fedmask_simulation.federation.hooks import HookedTasks, HookedTrainer

MIN_SECURE_COHORT_SIZE = 2


def create_simulated_client_app(
    config: SimulationConfig,
    get_dataset: Callable[[str], ClientDataset],
    private_keys: Mapping[str, bytes],
    *,
    threads_per_worker: int,
    batch_clients: bool = False,
) -> ClientApp:
    """Create one app that serves all clients of a run. Each calling thread has its own trainer.

    Args:
        config: The run's settings.
        get_dataset: Returns a client's dataset, given its name.
        private_keys: The PEM identity keys by client name; empty for clear aggregation.
        threads_per_worker: The number of torch threads that each calling thread uses.
        batch_clients: Whether to use `BatchedTasks`, on the workers of a `SimulatedGrid`.
    """
    thread_state = threading.local()
    site_config = _load_site_config(config) if config.trains_adapter else None

    @cache  # The tasks hold the client's ledger and noise generator.
    def get_adapter_tasks(name: str) -> AdapterTasks:
        assert site_config is not None
        dataset = get_dataset(name)
        return create_simulated_adapter_tasks(
            site_config,
            dataset.load_training_faces(),
            dataset.load_evaluation_faces(),
            sample_uniform=np.random.default_rng([config.seed, *name.encode()]).random,
        )

    def get_tasks(name: str) -> ClientTasks:
        if config.trains_adapter:
            return get_adapter_tasks(name)
        if not hasattr(thread_state, "trainer"):
            thread_state.trainer = _create_trainer(config)
            thread_state.worker = WorkerState()
        if batch_clients:
            return BatchedTasks(
                client_name=name,
                dataset=get_dataset(name),
                trainer=thread_state.trainer,
                seed=config.seed,
                worker=thread_state.worker,
                get_dataset=get_dataset,
            )
        tasks_class = HookedTasks if config.needs_sequential_training else FullModelTasks
        return tasks_class(
            client_name=name,
            dataset=get_dataset(name),
            trainer=thread_state.trainer,
            seed=config.seed,
        )

    def get_client(context: Context) -> Client:
        if not hasattr(thread_state, "thread_count"):
            torch.get_num_threads()  # A thread's first use of torch would undo the next line.
            torch.set_num_threads(threads_per_worker)
            thread_state.thread_count = threads_per_worker
        name = get_client_name(context)
        aggregator = _create_aggregator(name, private_keys.get(name))
        return Client(name=name, aggregator=aggregator, tasks=get_tasks(name))

    return create_client_app(get_client)


def _load_site_config(config: SimulationConfig) -> SiteConfig:
    """Return a deployed site's default settings, with the run's budget and device."""
    site_config = load_config(SiteConfig, "client")
    privacy = replace(
        site_config.privacy,
        epsilon=config.epsilon,
        delta=config.delta,
        max_grad_norm=config.max_grad_norm,
    )
    return replace(site_config, privacy=privacy, device=config.device)


def _create_aggregator(name: str, private_key: bytes | None) -> ClientAggregator:
    if private_key is None:
        return ClearClientAggregator()
    return SecureClientAggregator(
        name=name,
        identity_key=parse_identity_key(private_key, name),
        min_cohort=MIN_SECURE_COHORT_SIZE,
        pin_peers=lambda _: None,
    )


def _create_trainer(config: SimulationConfig) -> LocalTrainer:
    device = resolve_device(config.device)
    if config.epsilon is None:
        trainer = LocalTrainer(device, teacher_path=config.teacher, compile=config.compile)
        if config.has_hooks:
            trainer = HookedTrainer(device, config)
        if config.teacher:
            # An invalid teacher fails the command here. Later, it would only fail an attempt.
            trainer.get_family_handler(config.model)
        return trainer

    # This module loads Opacus.
    from fedmask_simulation.federation.dp_trainer import DpSgdTrainer  # noqa: PLC0415

    return DpSgdTrainer(
        device,
        epsilon=config.epsilon,
        delta=config.delta,
        max_grad_norm=config.max_grad_norm,
        rounds=config.rounds,
    )
