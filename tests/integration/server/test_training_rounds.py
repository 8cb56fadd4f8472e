from dataclasses import replace

import numpy as np
import pytest
import torch

from fedmask.common.errors import ConfigError
from fedmask_server.federation.initialization import create_starting_model
from fedmask_server.federation.state import ServerState
from fedmask_simulation.federation.partitioning import partition_faces
from fedmask_simulation.federation.runner import run_federation
from tests.helpers.assertions import assert_states_equal
from tests.helpers.crops import make_colored_crops
from tests.helpers.simulation import load_simulation_config

FIRST_KERNEL = "0.0.weight"


def simulate_rounds(*overrides):
    config = load_simulation_config("clients=3", "holdout=0.2", *overrides)
    partitions = partition_faces(make_colored_crops(120), config)
    return run_federation(ServerState.from_model(create_starting_model(config)), partitions, config)


@pytest.mark.parametrize("strategy", ["fedavg", "fedavgm", "nesterov", "fedprox", "fedadam"])
def test_secure_and_clear_aggregation_are_bit_identical(strategy):
    overrides = ["rounds=3", "cap=32", f"strategy={strategy}"]
    clear = simulate_rounds(*overrides, "summation=clear")
    masked = simulate_rounds(*overrides, "summation=masked")

    assert_states_equal(masked.candidate, clear.candidate)
    ignored = {"duration_seconds": 0, "uploaded_bytes": 0}
    assert replace(masked.last_round, **ignored) == replace(clear.last_round, **ignored)
    parameter_count = sum(array.size for array in clear.candidate.values())
    bytes_per_parameter = clear.last_round.uploaded_bytes / 3 / parameter_count
    assert 1 < bytes_per_parameter < 1.2


def test_fedmedian_is_rejected_with_secure_aggregation(cli, server_directory):
    with pytest.raises(ConfigError, match="own delta"):
        simulate_rounds("strategy=fedmedian", "strategy.single_deltas=false", "summation=masked")
    assert "own delta" in cli("server", "run", server_directory.path, "strategy=fedmedian").error
    assert server_directory.audit_log.list_events(1) == []


def test_result_depends_on_the_seed_and_not_on_the_worker_count():
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        one_worker = simulate_rounds("rounds=2", "workers=1").candidate
        three_workers = simulate_rounds("rounds=2", "workers=3").candidate
        other_seed = simulate_rounds("rounds=2", "seed=1").candidate
    finally:
        torch.set_num_threads(thread_count)
    assert_states_equal(three_workers, one_worker)
    assert not np.array_equal(other_seed[FIRST_KERNEL], one_worker[FIRST_KERNEL])


def test_fedprox_keeps_clients_near_the_global_model():
    initial = create_starting_model(load_simulation_config()).state

    def compute_distance(mu):
        state = simulate_rounds(
            "rounds=1", "epochs=5", "margin=0", "strategy=fedprox", f"strategy.proximal_mu={mu}"
        )
        return np.abs(state.candidate[FIRST_KERNEL] - initial[FIRST_KERNEL]).mean()

    assert compute_distance(1000) < compute_distance(0) / 3


def test_secure_aggregation_recovers_from_dropouts():
    state = simulate_rounds("rounds=4", "clients=7", "dropout=0.3", "summation=masked")
    assert state.completed_rounds == 4
    assert 5 <= len(state.last_round.participants) == 7 - len(state.last_round.dropouts)
    assert np.abs(state.candidate[FIRST_KERNEL]).max() < 1


@pytest.mark.parametrize("client_count", [1, 3])
def test_training_stops_at_the_target(client_count):
    state = simulate_rounds(
        "rounds=40", "target=0.8", "lr=0.01", "epochs=2", f"clients={client_count}"
    )
    assert state.last_round.accuracy_interval.low >= 0.8
    assert state.completed_rounds < 40
