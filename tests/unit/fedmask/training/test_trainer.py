from dataclasses import replace
from itertools import count, islice
from unittest.mock import Mock

import pytest
import torch

from fedmask.models.state import get_state
from fedmask.training.trainer import Trainer, TrainingDivergedError
from tests.helpers.assertions import assert_states_equal


class RegressionTask:
    """Moves one kernel from 0 toward noisy targets around `target`."""

    def __init__(self, target=1.0):
        self.network = torch.nn.Conv2d(4, 2, 3, bias=False)
        self.network.weight.data.zero_()
        self.target = target

    def __len__(self):
        return 8

    def iterate_losses(self, batch_size, rng):
        for _ in range(len(self) // batch_size):
            noise = torch.tensor(rng.normal(0, 0.1, self.network.weight.shape)).float()
            yield {"error": (self.network.weight - self.target - noise).square().mean()}


@pytest.fixture
def recipe(classifier_config):
    return replace(
        classifier_config, epochs=4, batch_size=2, learning_rate=0.1, averaging_fraction=0
    )


def test_fit_reports_each_step_and_epoch(recipe):
    progress = []
    epochs = Trainer(RegressionTask(), recipe, seed=0).fit(progress.append)
    assert progress == [step / 16 for step in range(16)]
    assert [epoch.number for epoch in epochs] == [1, 2, 3, 4]
    assert epochs[-1].losses["error"] < epochs[0].losses["error"] / 4


def test_zero_epochs_change_nothing(recipe):
    task = RegressionTask()
    assert Trainer(task, replace(recipe, epochs=0), seed=0).fit() == []
    assert not task.network.weight.any()


def test_time_budget_replaces_the_epoch_count(recipe, monkeypatch):
    monkeypatch.setattr("fedmask.training.trainer.time", Mock(monotonic=count(step=10).__next__))
    epochs = Trainer(RegressionTask(), replace(recipe, epochs=100, minutes=1), seed=0).fit()
    assert [epoch.seconds for epoch in epochs] == [10, 50, 60]  # Three steps are not timed.


def test_divergence_raises(recipe):
    with pytest.raises(TrainingDivergedError, match="epoch 1"):
        Trainer(RegressionTask(target=float("nan")), recipe, seed=0).fit()


def test_averaged_weights_lag_behind_the_last_step(recipe):
    plain_task = RegressionTask(target=10)
    averaged_task = RegressionTask(target=10)
    Trainer(plain_task, recipe, seed=0).fit()
    Trainer(averaged_task, replace(recipe, averaging_fraction=1), seed=0).fit()
    assert 0 < averaged_task.network.weight.mean() < 0.9 * plain_task.network.weight.mean()


@pytest.mark.parametrize("optimizer", ["adam", "muon", "sgd"])
def test_resumed_run_equals_an_uninterrupted_run(recipe, optimizer):
    recipe = replace(recipe, optimizer=optimizer, averaging_fraction=1)
    uninterrupted, interrupted, resumed = (Trainer(RegressionTask(), recipe, 0) for _ in range(3))
    uninterrupted.fit()
    list(islice(interrupted.run_epochs(), 2))
    resumed.load_checkpoint(interrupted.create_checkpoint())
    assert [epoch.number for epoch in resumed.fit()] == [3, 4]
    assert_states_equal(get_state(resumed.task.network), get_state(uninterrupted.task.network))
