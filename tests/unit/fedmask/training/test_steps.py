from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

from fedmask.models.factory import build_network
from fedmask.models.state import get_state
from fedmask.training.families import create_family_handler
from fedmask.training.steps import StepRunner
from fedmask.training.tasks.classification import ClassificationTask
from fedmask.training.trainer import Trainer
from tests.helpers.assertions import assert_states_equal
from tests.helpers.crops import make_colored_crops
from tests.helpers.torch import requires_cuda


@pytest.fixture
def train_clients(classifier_config):
    """A function that trains two clients of different sizes twice, with one `StepRunner`."""

    def train(device, optimizer="muon"):
        config = classifier_config
        recipe = replace(config, epochs=4, batch_size=8, optimizer=optimizer, averaging_fraction=0)
        handler = create_family_handler(config.model, torch.device(device))
        initial_state = get_state(build_network(config.model))
        steps = None
        deltas = []
        for seed, face_count in enumerate([16, 6, 16, 6]):
            faces = make_colored_crops(face_count, seed)
            task = handler.create_task(initial_state, faces, config.augment)
            trainer = Trainer(task, recipe, seed, steps)
            trainer.optimizers.load_state({})
            trainer.fit()
            steps = trainer.steps
            state = get_state(task.network)
            deltas.append({name: state[name] - initial_state[name] for name in state})
        return deltas, steps.graph_count

    return train


def assert_deltas_close(actual_deltas, expected_deltas):
    for actual, expected in zip(actual_deltas, expected_deltas, strict=True):
        names = [name for name in expected if "running" not in name]
        error = sum(np.square(actual[name] - expected[name]).sum() for name in names)
        assert error < 0.01 * sum(np.square(expected[name]).sum() for name in names)


@pytest.fixture
def deterministic_cudnn(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)


@requires_cuda
@pytest.mark.usefixtures("deterministic_cudnn")
@pytest.mark.parametrize("optimizer", ["adam", "muon", "sgd"])
def test_cuda_graphs_match_eager_steps(train_clients, optimizer, monkeypatch):
    actual, graph_count = train_clients("cuda", optimizer)
    assert graph_count == 2
    monkeypatch.setattr(ClassificationTask, "get_graph_key", lambda _: None)
    expected, _ = train_clients("cuda", optimizer)
    assert_deltas_close(actual, expected)


@requires_cuda
def test_cuda_graphs_are_captured_in_mixed_precision(train_clients):
    deltas, graph_count = train_clients("cuda")
    assert graph_count == 2
    assert all(np.isfinite(array).all() for delta in deltas for array in delta.values())


@requires_cuda
@pytest.mark.usefixtures("deterministic_cudnn")
def test_cuda_synchronization_in_a_step_falls_back_to_eager_steps(train_clients, monkeypatch):
    expected, _ = train_clients("cuda")
    compute_losses = ClassificationTask.compute_losses

    def compute_losses_with_synchronization(task, batch):
        batch[1].sum().item()
        return compute_losses(task, batch)

    monkeypatch.setattr(ClassificationTask, "compute_losses", compute_losses_with_synchronization)
    actual, graph_count = train_clients("cuda")
    assert graph_count == 0
    assert_deltas_close(actual, expected)


def test_failed_capture_loses_no_step(train_clients, monkeypatch, caplog):
    expected, _ = train_clients("cpu")
    monkeypatch.setattr(ClassificationTask, "get_graph_key", lambda _: "key")
    monkeypatch.setattr(StepRunner, "_use_capture_stream", lambda *_: nullcontext())
    capture_graph = MagicMock(side_effect=RuntimeError("operation not permitted"))
    monkeypatch.setattr(StepRunner, "_capture_graph", capture_graph)
    actual, graph_count = train_clients("cpu")
    assert graph_count == 0
    assert capture_graph.call_count == 1
    assert "without CUDA graphs: operation not permitted" in caplog.text
    for actual_delta, expected_delta in zip(actual, expected, strict=True):
        assert_states_equal(actual_delta, expected_delta)
