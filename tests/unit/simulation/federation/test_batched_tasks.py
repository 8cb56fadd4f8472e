import math
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from fedmask.models.factory import build_network
from fedmask.models.state import get_state
from fedmask_server.federation.initialization import create_starting_model
from fedmask_server.federation.state import ServerState
from fedmask_simulation.federation import engines
from fedmask_simulation.federation.batched_network import BatchedNetwork, ClientGradients
from fedmask_simulation.federation.one_step_trainer import OneStepTrainer
from fedmask_simulation.federation.partitioning import partition_faces
from fedmask_simulation.federation.runner import run_federation
from tests.helpers.assertions import assert_states_equal
from tests.helpers.crops import make_colored_crops
from tests.helpers.federation import make_train_config
from tests.helpers.simulation import load_simulation_config

# On 1x1 maps, batch normalization of two faces leaves gradients that are only rounding errors.
CONFIG = load_simulation_config("clients=16", "rounds=1", "device=cpu", "model.size=32")
FACES = make_colored_crops(90)
BATCH_SIZES = (2, 5, 3)


@pytest.fixture(autouse=True)
def float32_training(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)


def compute_batched_gradients(network, batches):
    losses = [partial(cross_entropy, target=torch.arange(len(batch)) % 3) for batch in batches]
    return list(BatchedNetwork(deepcopy(network), 0.1).compute_gradients(batches, losses))


@pytest.mark.parametrize(
    "changes",
    [
        {"size": 32},
        {"size": 40, "kernels": (3, 5, 7, 3) * 4, "dilations": (1, 1, 1, 2) * 4},
        {"size": 32, "bottleneck": True},
    ],
)
def test_gradients_and_statistics_match_separate_passes(changes):
    torch.manual_seed(0)
    config = replace(CONFIG.model, **changes)
    # In float32, rounding could flip a ReLU.
    network = build_network(config).double()
    batches = [255 * torch.rand(n, 3, config.size, config.size).double() for n in BATCH_SIZES]
    for batch, actual in zip(batches, compute_batched_gradients(network, batches), strict=True):
        reference = deepcopy(network)
        loss = cross_entropy(reference(batch), torch.arange(len(batch)) % 3)
        loss.backward()
        assert actual.loss == pytest.approx(loss.item())
        gradients = {name: parameter.grad for name, parameter in reference.named_parameters()}
        torch.testing.assert_close(actual.gradients, gradients)
        statistics = {name: value for name, value in reference.named_buffers() if "running" in name}
        torch.testing.assert_close(actual.statistics, statistics)


def test_nan_stays_in_its_client():
    batches = [torch.rand(size, 3, 32, 32) for size in BATCH_SIZES]
    batches[1][0, 0, 0, 0] = math.nan
    results = compute_batched_gradients(build_network(CONFIG.model), batches)
    is_finite = [all(g.isfinite().all() for g in result.gradients.values()) for result in results]
    assert is_finite == [True, False, True]


@pytest.mark.parametrize("gradient_scale", [1e-8, 1, 1e4])
def test_closed_form_adam_step_matches_the_optimizer(gradient_scale):
    torch.manual_seed(0)
    network = build_network(CONFIG.model)
    gradients = {
        # The magnitudes include those at which Adam's epsilon matters.
        name: gradient_scale * torch.randn_like(parameter) * torch.rand_like(parameter) ** 20
        for name, parameter in network.named_parameters()
    }
    trainer = OneStepTrainer(CONFIG.model)
    deltas = []
    for keep_state in (False, True):
        config = replace(
            make_train_config(), optimizer="adam", weight_decay=0.5, keep_optimizer_state=keep_state
        )
        trainer.start_round(get_state(network), config)
        result = ClientGradients(0, deepcopy(gradients), {})
        deltas.append(trainer.compute_update(result, 1, {}).delta)
    torch.testing.assert_close(*deltas, atol=2e-7, rtol=1e-3)


def simulate(**changes):
    """Return the change of the weights, the last round's record, and the clients' losses."""
    config = replace(CONFIG, **changes)
    partitions = partition_faces(FACES, config)
    start = ServerState.from_model(create_starting_model(config))
    losses = []

    def record_losses(_, grid):
        losses.extend(grid.get_train_loss(name) or 0 for name in partitions)

    end = run_federation(start, partitions, config, on_round=record_losses)
    delta = {name: array - start.candidate[name] for name, array in end.candidate.items()}
    return delta, end.last_round, losses


@pytest.mark.parametrize(
    "changes",
    [
        {"optimizer": "adam", "partition_method": "size", "holdout_fraction": 0.3},
        {"optimizer": "muon", "dropout_probability": 0.3, "holdout_fraction": 0},
    ],
)
def test_batched_round_matches_the_plain_round(changes, monkeypatch):
    batched_steps = []
    compute_update = OneStepTrainer.compute_update
    monkeypatch.setattr(
        OneStepTrainer,
        "compute_update",
        lambda *arguments: batched_steps.append(1) or compute_update(*arguments),
    )
    actual, actual_record, actual_losses = simulate(**changes)
    assert len(batched_steps) >= 8
    monkeypatch.setattr(engines, "should_batch_clients", lambda *_: False)
    expected, expected_record, expected_losses = simulate(**changes)

    assert actual_losses == pytest.approx(expected_losses, abs=1e-3)
    for name in ("participants", "mean_weight", "evaluated_count", "accuracy", "uploaded_bytes"):
        assert getattr(actual_record, name) == getattr(expected_record, name)
    for name, array in expected.items():
        assert np.linalg.norm(actual[name] - array) <= 0.02 * np.linalg.norm(array), name


@pytest.mark.slow
def test_workers_and_masks_do_not_change_a_batched_run(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    run = partial(simulate, rounds=2, keep_optimizer_state=True)
    expected, _, _ = run(worker_count=1)
    actual, _, _ = run(worker_count=3, aggregation_mode="masked")
    assert_states_equal(actual, expected)


@pytest.mark.parametrize(
    "changes",
    [
        {"participant_count": 15},
        {"epsilon": 1},
        {"loss_hook": "plugin.compute_loss"},
        {"teacher": "teacher.safetensors"},
    ],
)
def test_other_runs_are_not_batched(changes):
    partitions = partition_faces(FACES, CONFIG)
    assert engines.should_batch_clients(CONFIG, partitions)
    assert not engines.should_batch_clients(replace(CONFIG, **changes), partitions)
