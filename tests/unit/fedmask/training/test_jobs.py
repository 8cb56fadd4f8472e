import json

import pytest
import torch
from torch import nn

from fedmask.models.state import get_state
from fedmask.training.checkpoint import ArrayCheckpointer
from fedmask.training.jobs import fit_task
from tests.helpers.assertions import assert_states_equal
from tests.helpers.config import load_training_config


class DropoutTask:
    """One step in each epoch, which raises `KeyboardInterrupt` once `max_epochs` have run."""

    def __init__(self, max_epochs=4):
        self.network = nn.Sequential(nn.Dropout(), nn.Linear(16, 1, bias=False))
        nn.init.ones_(self.network[1].weight)
        self._remaining_epochs = max_epochs

    def __len__(self):
        return 2

    def iterate_losses(self, batch_size, rng):
        if not self._remaining_epochs:
            raise KeyboardInterrupt
        self._remaining_epochs -= 1
        yield {"class": self.network(torch.ones(2, 16)).square().mean()}


def fit(task, directory):
    directory.mkdir(exist_ok=True)
    checkpointer = ArrayCheckpointer(directory, "00", interval_seconds=-1)
    return fit_task(task, load_training_config("epochs=4"), checkpointer, directory / "log")


def read_losses(directory):
    epochs = map(json.loads, (directory / "log").read_text().splitlines())
    return [(epoch["number"], epoch["losses"]) for epoch in epochs]


@pytest.mark.parametrize("has_checkpoint", [True, False])
def test_resumed_run_repeats_dropout_and_logs_each_epoch_once(tmp_path, has_checkpoint):
    expected_task = DropoutTask()
    expected_summary = fit(expected_task, tmp_path / "uninterrupted")
    with pytest.raises(KeyboardInterrupt):
        fit(DropoutTask(max_epochs=2), tmp_path)
    with (tmp_path / "log").open("a") as file:  # lines that were written after the checkpoint
        file.write('{"number": 3, "seconds": 1, "losses": {}}\n{"numb')
    if not has_checkpoint:
        (tmp_path / "checkpoint.safetensors").unlink()

    resumed_task = DropoutTask()
    fit(resumed_task, tmp_path)
    assert read_losses(tmp_path) == read_losses(tmp_path / "uninterrupted")
    assert_states_equal(get_state(resumed_task.network), get_state(expected_task.network))
    assert fit(DropoutTask(max_epochs=0), tmp_path).losses == expected_summary.losses
