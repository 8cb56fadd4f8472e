"""`fedmask simulate privacy.mode=dp_adapter`."""

from functools import partial

import numpy as np
import pytest

from fedmask.federation.adapter import list_adapter_names
from fedmask.models.serialization import ModelFile
from fedmask_client.privacy.accountant import compute_epsilon
from fedmask_client.storage.ledger_file import LedgerFile
from fedmask_client.storage.splits import DataSplit
from fedmask_simulation.experiments.progress import SweepProgress
from fedmask_simulation.federation import clients
from tests.helpers.assertions import assert_states_equal
from tests.helpers.simulation import load_weights, read_metrics


@pytest.fixture
def simulate_adapter(simulate, tiny_start_path):
    """A function that simulates two clients, whose budgets last for two rounds."""

    def run_simulation(*overrides, output_name="out"):
        settings = ["privacy.mode=dp_adapter", "clients=2", "steps=5", "gates=false", "device=cpu"]
        start = f"start={tiny_start_path}"
        return simulate(*settings, start, *overrides, output_name=output_name)

    return run_simulation


def test_rounds_change_only_the_adapter_and_end_with_the_budget(
    simulate_adapter, tiny_start_path, tmp_path
):
    result = simulate_adapter("rounds=4", "summation=masked")

    assert result.json["rounds"] == 2
    assert "Stopping after round 2: the clients' privacy budgets are spent" in result.stderr
    start = ModelFile.load(tiny_start_path).state
    trained = load_weights(tmp_path / "out")
    changed = {name for name in start if not np.array_equal(start[name], trained[name])}
    assert changed == set(list_adapter_names(start))


def test_client_spends_exactly_epsilon(simulate_adapter, tmp_path, monkeypatch):
    ledger_path = tmp_path / "ledger.db"
    create_tasks = partial(clients.create_simulated_adapter_tasks, ledger_path=ledger_path)
    monkeypatch.setattr(clients, "create_simulated_adapter_tasks", create_tasks)
    simulate_adapter("epsilon=3", "clients=1", "holdout=0.5")

    ledger = LedgerFile(ledger_path)
    charges = ledger.list_charges(ledger.get_current_generation(), DataSplit.TRAINING)
    assert 2.99 < compute_epsilon(charges, delta=1e-5) <= 3


@pytest.mark.slow
def test_interrupted_run_gives_the_same_model(simulate_adapter, tmp_path, monkeypatch):
    simulate_adapter("gates=true", "workers=2", output_name="uninterrupted")

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(SweepProgress, "report_round", interrupt)
        patch.setattr("fedmask.training.checkpoint.Checkpointer.is_due", True)
        assert simulate_adapter("gates=true").exit_code != 0
    simulate_adapter("gates=true")

    assert [row["round"] for row in read_metrics(tmp_path / "out")["history"]] == [1, 2]
    assert_states_equal(load_weights(tmp_path / "out"), load_weights(tmp_path / "uninterrupted"))


def test_clients_with_too_few_labels_are_one_error(simulate_adapter):
    assert "fewer than 10" in simulate_adapter("clients=30", "holdout=0", "dev=0").error
