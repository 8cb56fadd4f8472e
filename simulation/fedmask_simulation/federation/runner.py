"""Running the deployed ServerApp over simulated clients."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import torch

from fedmask.crypto.identity import (
    generate_identity_key,
    serialize_private_key,
    serialize_public_key,
)
from fedmask.federation.messages import AggregationMode
from fedmask.flower.grids import SimulatedGrid, create_context
from fedmask_client.federation.client import ClientDataset
from fedmask_server.federation.aggregation import Aggregator, ClearAggregator, SecureAggregator
from fedmask_server.federation.app import create_server_app
from fedmask_server.federation.state import ServerState
from fedmask_server.federation.state_store import MemoryStateStore
from fedmask_simulation.config import SimulationConfig
from fedmask_simulation.federation.clients import MIN_SECURE_COHORT_SIZE
from fedmask_simulation.federation.engines import Engine, LocalEngine
from fedmask_simulation.federation.monitor import RoundCallback, SimulationMonitor
from fedmask_simulation.federation.sampling import SimulatedClientSampler


class _IdentityKeys(NamedTuple):
    public: dict[str, bytes]
    private: dict[str, bytes]


def run_federation(
    initial_state: ServerState,
    partitions: Mapping[str, ClientDataset],
    config: SimulationConfig,
    *,
    engine: Engine | None = None,
    on_round: RoundCallback | None = None,
    client_contexts: Mapping[str, bytes] | None = None,
) -> ServerState:
    """Run rounds until `config.rounds` or the target accuracy is reached, and return the state.

    Args:
        initial_state: The state to start or to resume from.
        partitions: Each client's dataset, by name.
        config: The run's settings.
        engine: Where the clients run; by default, on threads of this process.
        on_round: Called after each completed round.
        client_contexts: To resume, the grid's `serialize_contexts()` at `initial_state`.

    Raises:
        RoundFailedError: A round cannot be completed.
    """
    if config.max_examples is None:
        face_counts = [partition.get_training_size()[0] for partition in partitions.values()]
        config = replace(config, max_examples=max(face_counts))
    keys = _generate_identity_keys(partitions, config.aggregation_mode)
    original_thread_count = torch.get_num_threads()
    workers = (engine or LocalEngine()).create_workers(config, partitions, keys.private)
    store = MemoryStateStore(initial_state)
    grid = SimulatedGrid(workers.handler, keys.public, workers.concurrency, workers.batch_size)
    with closing(grid):
        grid.restore_contexts(client_contexts or {})
        app = create_server_app(
            config,
            aggregator=_create_aggregator(config.aggregation_mode),
            store=store,
            sampler=SimulatedClientSampler(config, grid),
            monitor=SimulationMonitor(grid, on_round, warn_if_budgets_end=True),
            evaluate=config.holdout_fraction > 0,
            get_train_loss=grid.get_train_loss,
        )
        try:
            app(grid, create_context())
        finally:
            # A worker's `set_num_threads` also changes torch's default for new threads.
            torch.set_num_threads(original_thread_count)
    return store.load()


def _create_aggregator(mode: AggregationMode) -> Aggregator:
    if mode is AggregationMode.MASKED:
        return SecureAggregator(min_clients=MIN_SECURE_COHORT_SIZE)
    return ClearAggregator()


def _generate_identity_keys(client_names: Iterable[str], mode: AggregationMode) -> _IdentityKeys:
    """Generate each client's PEM keys. Clear aggregation signs nothing, and needs none."""
    if mode is AggregationMode.CLEAR:
        return _IdentityKeys(public=dict.fromkeys(client_names, b""), private={})
    keys = {name: generate_identity_key() for name in client_names}
    return _IdentityKeys(
        public={name: serialize_public_key(key.public_key()) for name, key in keys.items()},
        private={name: serialize_private_key(key) for name, key in keys.items()},
    )
