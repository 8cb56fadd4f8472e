"""`simulate()` in Python: results, hooks, strategies, networks and TensorBoard events."""

import runpy
import struct
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from flwr.serverapp.strategy import FedAvg
from tensorboardX.proto.event_pb2 import Event
from torch import nn
from torch.nn.functional import cross_entropy

import fedmask_simulation
from fedmask.common.errors import ConfigError, FedmaskError
from fedmask.data.sample import write_sample
from fedmask.models.serialization import ModelFile
from fedmask_simulation.reporting import report
from tests.helpers.assertions import assert_states_equal
from tests.helpers.simulation import read_csv

EXAMPLES_DIRECTORY = Path(__file__).parents[3] / "examples"
BIAS = "4.bias"


class DropoutNetwork(nn.Sequential):
    def __init__(self):
        super().__init__(
            nn.BatchNorm2d(3), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Dropout(), nn.Linear(12, 3)
        )


class RecordingStrategy(FedAvg):
    """Applies `config_changes`, and keeps the node names and each round's replies."""

    def __init__(self, config_changes=None, **options):
        super().__init__(**options)
        self.config_changes = config_changes or {}
        self.replies = []

    def configure_train(self, server_round, arrays, config, grid):
        self.names = {node.node_id: node.name for node in grid.get_nodes()}
        config.update(self.config_changes)
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(self, server_round, replies):
        self.replies.append(
            {reply.metadata.src_node_id: dict(reply.content["metrics"]) for reply in replies}
        )
        return super().aggregate_train(server_round, replies)


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")
    write_sample(directory, 8, seed=0)
    return directory


@pytest.fixture
def simulate(data_directory, tmp_path, monkeypatch):
    """`simulate` with a linear network, and without the plots, which are slow."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report, "create_figures", lambda *_: {})
    overrides = ["model.size=16", "clients=4", "rounds=1", "batch_size=4", "holdout=0", "dev=0"]
    return partial(fedmask_simulation.simulate, data_directory, *overrides, model=DropoutNetwork)


def load_state(result):
    return ModelFile.load(result.runs[0].model_path).state


def read_scalars(directory):
    """Parse a run's TFRecord file into `{(step, tag): value}`."""
    (path,) = (directory / "tensorboard").iterdir()
    content = path.read_bytes()
    scalars = {}
    while content:
        (length,) = struct.unpack_from("<Q", content)
        event = Event.FromString(content[12 : 12 + length])
        scalars |= {(event.step, value.tag): value.simple_value for value in event.summary.value}
        content = content[16 + length :]
    return scalars


def test_results_csv_and_events_have_the_same_losses_and_class_metrics(simulate):
    reported_rounds = []
    result = simulate(
        rounds=3, holdout=0.5, eval_every=2, eval_train=20, on_round=reported_rounds.append
    )
    (run,) = result.runs
    assert reported_rounds == run.rounds
    assert [metrics.train is None for metrics in run.rounds] == [True, False, False]
    assert np.sum(run.last_round.train.confusion) == 20
    holdout = run.last_round.holdout
    confusion = np.array(holdout.confusion)
    assert holdout.accuracy == confusion.trace() / confusion.sum()
    assert holdout.recall["mask"] == confusion[1, 1] / confusion[1].sum()

    row = read_csv(result.output_directory / "rounds.csv")[-1]
    scalars = read_scalars(result.output_directory)
    for column, tag, expected in [
        ("local_loss", "round/local_loss", run.last_round.local_loss),
        ("clients_loss", "clients/loss", holdout.loss),
        ("clients_recall_mask", "clients/recall_mask", holdout.recall["mask"]),
        ("train_accuracy", "train/accuracy", run.last_round.train.accuracy),
    ]:
        assert float(row[column]) == expected
        assert scalars[3, tag] == pytest.approx(expected)
    assert run.load_network()(torch.zeros(1, 3, 16, 16)).shape == (1, 3)


def test_network_with_dropout_repeats_from_its_seed_with_any_worker_count(simulate):
    expected_state = load_state(simulate(rounds=2, workers=1))
    torch.rand(1)
    assert_states_equal(load_state(simulate(rounds=2, workers=3)), expected_state)


def test_loss_hook_replaces_cross_entropy(simulate):
    calls = set()

    def compute_loss(logits, labels, client):
        calls.add((client.name, client.round_number, sum(client.class_counts)))
        return cross_entropy(logits, labels)

    assert_states_equal(load_state(simulate(loss_hook=compute_loss)), load_state(simulate()))
    assert calls == {(f"client-{number}", 1, 16) for number in range(1, 5)}
    constant = simulate(loss_hook=lambda logits, *_: 0 * logits.sum() + 7)
    assert constant.runs[0].last_round.local_loss == 7


def test_update_hook_is_not_clipped_to_the_range_of_ordinary_updates(simulate):
    def create_hook(value):
        return lambda delta, _: {name: np.full_like(delta[name], value) for name in delta}

    unchanged, shifted = (
        load_state(simulate(strategy="fedavg", update_hook=create_hook(value))) for value in (0, 3)
    )
    assert shifted[BIAS] - unchanged[BIAS] == pytest.approx([3] * 3, abs=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"loss_hook": lambda logits, *_: logits}, "loss_hook=.* differentiable scalar"),
        ({"update_hook": lambda *_: None}, "update_hook=.* keys of the delta"),
        ({"update_hook": lambda delta, _: {k: v + 1e9 for k, v in delta.items()}}, "exceeds"),
        ({"update_hook": lambda delta, _: {k: v + np.nan for k, v in delta.items()}}, "finite"),
        ({"strategy": RecordingStrategy({"momentum": 0.9})}, r"config\['momentum'\]"),
        ({"strategy": RecordingStrategy({"lr": -1})}, "lr: Input should be greater than 0"),
        ({"strategy": FedAvg}, "pass an instance"),
        ({"model": DropoutNetwork()}, "pass a subclass"),
        ({"engine": "ray"}, "cannot receive the object given as model"),
        ({"round": 3}, "did you mean 'rounds'"),
    ],
)
def test_invalid_argument_is_named(simulate, arguments, message):
    with pytest.raises(FedmaskError, match=message):
        simulate(**arguments)


def test_strategy_config_equals_the_same_settings(simulate):
    strategy = RecordingStrategy({"lr": 0.1, "local-epochs": 2})
    expected_state = load_state(simulate(strategy=FedAvg(), lr=0.1, epochs=2))
    assert_states_equal(load_state(simulate(strategy=strategy)), expected_state)


def test_strategy_samples_clients_and_gets_their_ids_and_losses(simulate):
    def compute_loss(logits, labels, client):
        return 0 * logits.sum() + int(client.name[-1])

    strategy = RecordingStrategy(fraction_train=0.5)
    (run,) = simulate(strategy=strategy, loss_hook=compute_loss, rounds=4).runs
    assert [metrics.participant_count for metrics in run.rounds] == [2] * 4
    assert len({frozenset(replies) for replies in strategy.replies}) > 1
    for replies in strategy.replies:
        assert replies == {
            node_id: {"num-examples": 16, "train_loss": int(strategy.names[node_id][-1])}
            for node_id in replies
        }


def test_masked_sum_gives_the_strategy_only_the_mean(simulate):
    strategy = RecordingStrategy()
    (run,) = simulate(strategy=strategy, summation="masked").runs
    assert strategy.replies == [{1: {"num-examples": 64, "train_loss": run.last_round.local_loss}}]
    with pytest.raises(ConfigError, match="QFedAvg needs each site's own delta"):
        simulate(strategy="qfedavg", summation="masked")


def test_qfedavg_and_the_example_hooks_train(simulate):
    settings = {"config_dir": EXAMPLES_DIRECTORY / "own_code", "rounds": 6, "lr": 0.05}
    settings |= {"strategy": "qfedavg", "loss_hook": "own_hooks.adjust_logits", "eval_train": 64}
    honest, poisoned = simulate(
        **settings, update_hook=[None, "own_hooks.poison_first_client"]
    ).runs
    assert honest.last_round.train.loss < honest.rounds[0].train.loss
    assert honest.last_round.train.loss < poisoned.last_round.train.loss


def test_results_of_python_objects_are_never_reused(simulate, tmp_path):
    simulate(out=tmp_path / "out")
    with pytest.raises(FedmaskError, match="already exists"):
        simulate(out=tmp_path / "out")


def test_sweep_reports_the_runs_that_finished(simulate):
    result = simulate(strategy=FedAvg(min_train_nodes=3), clients=[2, 4], dev=0.25)
    assert [run.swept_values for run in result.runs] == [{"clients": "4"}]
    assert [failure.run.variant for failure in result.failures] == ["clients=2"]
    assert "clients=2 seed=0 failed: strategy" in result.report_path.read_text()
    assert any("min_train_nodes=3" in issue.message for issue in result.issues)


def test_model_with_one_output_is_flagged_under_the_default_evaluation(simulate):
    def favor_masks(delta, _):
        return delta | {BIAS: np.float32([-5, 5, -5])}

    result = simulate(update_hook=favor_masks, holdout=0.5, dev=None, strategy="fedavg")
    assert "calls every face mask" in result.issues[0].message
    assert "calls every face mask" in result.report_path.read_text()
    assert (result.summary[0].recall_mask, result.summary[0].recall_no_mask) == (1, 0)


def test_notebook_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(report, "create_figures", lambda *_: {})
    monkeypatch.chdir(tmp_path)
    variables = runpy.run_path(EXAMPLES_DIRECTORY / "notebook.py")
    rounds = variables["run"].rounds
    assert rounds[-1].local_loss < rounds[0].local_loss
    assert "2 of 4 clients, 2 seeds" in capsys.readouterr().out
    assert variables["sweep"].report_path.is_file()
