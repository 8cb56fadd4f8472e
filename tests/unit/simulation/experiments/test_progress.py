import logging
import re

import pytest

from fedmask_simulation.experiments.progress import (
    SweepProgress,
    estimate_round_cost,
    format_accuracies,
)
from tests.helpers.simulation import make_round_metrics, make_run


def test_round_cost_scales_with_epochs_and_participation():
    config = make_run(epochs=2, participant_count=3).config
    assert estimate_round_cost(config) == pytest.approx(0.1 + 2 * 0.3)


def test_format_accuracies():
    metrics = make_round_metrics(holdout_accuracy=0, val={"accuracy": 0.875})
    assert format_accuracies(metrics) == "0.0% at the clients, 87.5% on --val"
    assert format_accuracies(make_round_metrics()) == "done"


def test_sweep_logs_runs_and_estimates_time_only_from_executed_rounds(caplog):
    caplog.set_level(logging.INFO, "fedmask")
    runs = [make_run(seed=seed, rounds=2) for seed in range(3)]
    positions = []
    progress = SweepProgress(runs, lambda cost, _: positions.append(cost), is_single_run=False)

    progress.report_run(make_round_metrics(2))
    progress.report_round(make_round_metrics(1))
    progress.report_round(make_round_metrics(2))
    progress.report_run(make_round_metrics(2))

    assert positions == pytest.approx([3.3, 4.4])
    reused_message, executed_message = caplog.messages
    assert reused_message == "1/3 Federated seed=0: done"
    assert re.fullmatch(r"2/3 Federated seed=1: done; 0:00:\d\d left", executed_message)


def test_single_run_logs_rounds(caplog):
    caplog.set_level(logging.INFO, "fedmask")
    progress = SweepProgress([make_run()], lambda *_: None, is_single_run=True)
    progress.report_round(make_round_metrics(1, holdout_accuracy=0.5))
    progress.report_run(make_round_metrics(1))
    assert caplog.messages == ["Round 1: 50.0% at the clients"]
