from dataclasses import replace

import numpy as np
import pytest

from fedmask.federation.messages import Publish
from fedmask_server.federation.monitor import WaitCause
from fedmask_server.federation.sampling import AllClientsSampler
from fedmask_server.federation.state import ServerState
from fedmask_server.federation.state_store import MemoryStateStore
from fedmask_server.federation.stopping import has_reached_target
from tests.helpers.federation import MODEL_STATE, FixedTasks, RecordingGrid, create_clear_client
from tests.helpers.server import (
    RecordingMonitor,
    TooManyWaitsError,
    load_server_config,
    make_round_record,
    run_server_app,
)

CONFIG = load_server_config("privacy.mode=full_model", "gates=false")
INITIAL_STATE = ServerState(model_config=CONFIG.model, candidate=MODEL_STATE, published=MODEL_STATE)


class ScriptedSampler:
    def __init__(self, samples):
        self.samples = samples

    def sample_clients(self, online_names, *, completed_rounds, retry_count):
        return self.samples[completed_rounds, retry_count]


@pytest.fixture
def grid():
    tasks = FixedTasks(delta={"w": np.full(64, 1e-3)})
    return RecordingGrid({name: create_clear_client(name, tasks) for name in "abc"})


@pytest.fixture
def monitor():
    return RecordingMonitor()


def run_app(grid, monitor, *, state=INITIAL_STATE, sampler=None, **config_changes):
    config = replace(CONFIG, min_evaluated_count=0, **config_changes)
    sampler = sampler or AllClientsSampler()
    store = MemoryStateStore(state)
    return run_server_app(config, grid, store, monitor, sampler=sampler, evaluate=False)


def test_every_version_including_the_last_is_broadcast(grid, monitor):
    assert run_app(grid, monitor, rounds=2).completed_rounds == 2
    assert monitor.started_rounds == [1, 2]
    assert [record.published_version for record in monitor.completed_records] == [0, 1]
    headers = [header for name, header in grid.requests if name == "a"]
    assert [header.version for header in headers if isinstance(header, Publish)] == [0, 1, 2]


def test_sampler_selects_the_participants_of_each_try(grid, monitor):
    sampler = ScriptedSampler({(0, 0): "a", (0, 1): "ba", (1, 0): "bc", (2, 0): ""})
    run_app(grid, monitor, sampler=sampler, rounds=2)
    assert [record.participants for record in monitor.completed_records] == [["a", "b"], ["b", "c"]]
    assert monitor.wait_causes == [WaitCause.TOO_FEW_CLIENTS]


def test_failed_attempt_is_retried_without_a_commit(grid, monitor):
    grid.dropouts = {"a", "b"}
    with pytest.raises(TooManyWaitsError):
        run_app(grid, monitor, rounds=1)
    assert monitor.wait_causes == [WaitCause.CHARGED_ATTEMPT_FAILED] * 2
    assert monitor.completed_records == []


def test_target_ends_a_finite_run_and_pauses_an_open_ended_one(grid, monitor):
    state = replace(INITIAL_STATE, version=1, last_round=make_round_record(1))
    assert run_app(grid, monitor, state=state, target_accuracy=0.7, rounds=9) is state
    with pytest.raises(TooManyWaitsError):
        run_app(grid, monitor, state=state, target_accuracy=0.7)
    assert monitor.wait_causes == [WaitCause.TARGET_REACHED] * 2


@pytest.mark.parametrize(
    ("version", "record_changes", "expected"),
    [
        (3, {}, True),
        (3, {"accuracy_interval": (0.89, 1)}, False),
        (3, {"accuracy_interval": None}, False),
        (3, {"evaluated_count": 19}, False),
        (2, {}, False),  # rolled back
        (2, {"is_published": False}, False),
        (2, {"is_published": False, "published_accuracy_interval": (0.9, 1)}, True),
        (2, {"published_accuracy_interval": (0.9, 1)}, True),  # rolled back to an evaluated model
        (1, {"is_published": False, "published_accuracy_interval": (0.9, 1)}, False),
    ],
)
def test_target_applies_to_the_lower_bound_of_the_published_model(
    version, record_changes, expected
):
    record = make_round_record(
        3, published_version=2, **{"accuracy": 0.95, "accuracy_interval": (0.9, 1)} | record_changes
    )
    state = replace(INITIAL_STATE, version=version, last_round=record)
    assert has_reached_target(state, replace(CONFIG, target_accuracy=0.9)) is expected
