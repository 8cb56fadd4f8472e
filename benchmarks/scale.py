"""The CPU time of one masked round with many in-process clients, at the server and at a client.

python -m benchmarks.scale --clients 1000 --dropout 0.1 [KEY=VALUE]...

The ServerApp has a deployed server's settings, and delivers the model, sums, applies the gates and
publishes. The time includes encoding the messages, but neither TLS nor storage. The clients do
not train, and all but `--real-clients` are emulated: see `benchmarks.scale_clients`.
"""

import resource
import time
from contextlib import closing
from dataclasses import dataclass
from typing import Annotated, override

import numpy as np
import typer

from benchmarks.scale_clients import BenchmarkClients, ConstantTasks
from fedmask.config.loader import load_config
from fedmask.federation.messages import MAX_COHORT_SIZE
from fedmask.flower.grids import SimulatedGrid, create_context
from fedmask_server.config import ServerConfig
from fedmask_server.federation.aggregation import (
    AggregationRequest,
    AggregationResult,
    SecureAggregator,
)
from fedmask_server.federation.app import create_server_app
from fedmask_server.federation.client_manager import ClientManager
from fedmask_server.federation.initialization import create_starting_model
from fedmask_server.federation.reference_gate import ReferenceGate
from fedmask_server.federation.reference_sets import create_reference_sets
from fedmask_server.federation.sampling import AllClientsSampler
from fedmask_server.federation.state import ServerState
from fedmask_server.federation.state_store import MemoryStateStore
from fedmask_simulation.federation.monitor import SimulationMonitor


@dataclass(kw_only=True)
class _CheckedAggregator(SecureAggregator):
    """Counts the sums, and requires each to be exact."""

    tasks: ConstantTasks
    survivor_count: int
    sum_count: int = 0

    @override
    def aggregate(self, clients: ClientManager, request: AggregationRequest) -> AggregationResult:
        result = super().aggregate(clients, request)
        for actual, summand in zip(result.total, self.tasks.vector, strict=True):
            expected = (summand * np.uint64(self.survivor_count)).astype(summand.dtype)
            np.testing.assert_array_equal(actual, expected)
        self.sum_count += 1
        return result


def _warm_up_gate(state: ServerState) -> None:
    """Import torch and generate the reference set, which a server does once after its start."""
    start_time = time.process_time()
    gate = ReferenceGate(state.published, margin=0)
    gate.check_candidate(state, state.published, create_reference_sets())
    print(f"Warm-up, which is not counted: {time.process_time() - start_time:.1f} CPU-seconds")


def main(
    overrides: Annotated[list[str] | None, typer.Argument()] = None,
    client_count: Annotated[int, typer.Option("--clients", min=3, max=MAX_COHORT_SIZE)] = 300,
    dropout_fraction: Annotated[float, typer.Option("--dropout", min=0, max=0.3)] = 0,
    real_count: Annotated[int, typer.Option("--real-clients", min=1)] = 1,
    *,
    rejoin: bool = False,
) -> None:
    """Run one round, in which the fraction `--dropout` of the clients does not contribute.

    They stop replying after they have distributed their shares. With `--rejoin`, they take part
    in every sum of the round up to that stage, which is the worst case for the server.
    """
    config = load_config(ServerConfig, "server", [*(overrides or []), "rounds=1"])
    state = ServerState.from_model(create_starting_model(config))
    tasks = ConstantTasks(config.privacy.mode, state.candidate)
    dropout_count = round(dropout_fraction * client_count)
    survivor_count = client_count - dropout_count
    clients = BenchmarkClients(
        tasks,
        client_count=client_count,
        real_count=min(real_count, survivor_count),
        dropout_count=dropout_count,
    )
    aggregator = _CheckedAggregator(tasks=tasks, survivor_count=survivor_count)
    store = MemoryStateStore(state)
    if config.gates:
        _warm_up_gate(state)
    with closing(SimulatedGrid(clients.handle_message, clients.public_keys)) as grid:
        if not rejoin:
            grid.dropouts = clients.dropout_names
        app = create_server_app(
            config,
            aggregator=aggregator,
            store=store,
            sampler=AllClientsSampler(),
            monitor=SimulationMonitor(grid, None, warn_if_budgets_end=True),
        )
        start_time = time.process_time()
        app(grid, create_context())
        server_seconds = time.process_time() - start_time - sum(clients.cpu_seconds.values())

    record = store.load().last_round
    assert record
    assert record.is_published, record.rejection
    client_seconds = max(clients.cpu_seconds[name] for name in clients.real_names)
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 2**10
    print(f"{client_count} clients, {dropout_count} dropouts, {aggregator.sum_count} exact sums")
    print(f"Server: {server_seconds:.1f} CPU-seconds; the whole process's peak is {peak_mib} MiB")
    upload_kb = record.uploaded_bytes / client_count / 1000
    print(f"A real client: {client_seconds:.2f} CPU-seconds, and {upload_kb:.0f} kB uploaded")


if __name__ == "__main__":
    typer.run(main)
