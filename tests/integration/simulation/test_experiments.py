"""The experiments in `conf/experiment/`: what their arms vary, and the effect on the results."""

from importlib.resources import files
from typing import NamedTuple

import numpy as np
import pytest

from fedmask.common.arrays import StateDict
from fedmask_simulation.experiments.identity import resolve_run_directory
from fedmask_simulation.experiments.sweeps import plan_sweep
from tests.helpers.assertions import assert_states_equal
from tests.helpers.config import TINY_CLASSIFIER
from tests.helpers.simulation import load_weights, read_metrics

# The tests of detection models run these.
DRFL_EXPERIMENTS = {"nciou", "confidence", "matrix_nms", "dilation"}
CLIENT_FACE_COUNT = 216  # 27 images; the other 3 are the dev split


class RunOutput(NamedTuple):
    metrics: dict
    weights: StateDict

    @property
    def class_counts(self):
        """The (clients, classes) counts of training faces."""
        return np.array(list(self.metrics["clients"].values()))

    @property
    def participant_counts(self):
        return [row["sites"] for row in self.metrics["history"]]


@pytest.fixture
def run_experiment(simulate, two_source_directory, tmp_path):
    """A function that runs one round of an experiment, and returns each `RunOutput` by name."""

    def run_arms(name, *extra_overrides):
        overrides = [f"experiment={name}", "rounds=1", "batch_size=32", *extra_overrides]
        rows = simulate(*overrides, data=two_source_directory).json["results"]
        runs = plan_sweep([*TINY_CLASSIFIER, *overrides]).runs
        outputs = {}
        for run, row in zip(runs, rows, strict=True):
            directory = resolve_run_directory(tmp_path / "out/runs", run.label, run.config)
            metrics = read_metrics(directory)
            assert (row["arm"], row["variant"]) == (run.arm, run.variant)
            confusion = np.array(metrics["dev"]["confusion"])
            assert row["accuracy"] == confusion.trace() / confusion.sum()
            outputs[run.curve_name] = RunOutput(metrics, load_weights(directory))
        return outputs

    return run_arms


def count_distinct_models(outputs):
    return len({b"".join(map(np.ndarray.tobytes, output.weights.values())) for output in outputs})


def test_every_experiment_has_a_test():
    names = {file.stem for file in (files("fedmask_conf") / "experiment").glob("*.yaml")}
    untested = {name for name in names if f"test_{name}_experiment" not in globals()}
    assert untested == DRFL_EXPERIMENTS | {"deployment"}  # See test_deployment_experiment.py.


@pytest.mark.slow
def test_architectures_experiment(run_experiment):
    def count_parameters(output):
        return sum(array.size for array in output.weights.values())

    outputs = run_experiment("architectures")
    assert list(outputs) == ["ResNet18", "SRNet20", "ResNet50", "SRNet50"]
    for plain_name, searched_name in [("ResNet18", "SRNet20"), ("ResNet50", "SRNet50")]:
        plain = dict(outputs[plain_name].metrics["architecture"])
        searched = dict(outputs[searched_name].metrics["architecture"])
        assert set(plain.pop("kernels")) == {3}
        assert set(searched.pop("kernels")) & {5, 7}
        assert searched == plain
        assert count_parameters(outputs[searched_name]) > count_parameters(outputs[plain_name])
    assert len(outputs["ResNet50"].weights) > len(outputs["ResNet18"].weights)
    assert {len(output.class_counts) for output in outputs.values()} == {1}


@pytest.mark.slow
def test_faults_experiment(run_experiment):
    outputs = run_experiment("faults")
    baseline = outputs["Neither"]
    assert baseline.participant_counts == [10]

    with_dropouts = [outputs[f"Dropouts: dropout={value}"] for value in (0.1, 0.3, 0.6)]
    participant_counts = [output.participant_counts[0] for output in with_dropouts]
    assert 10 > participant_counts[0] > participant_counts[1] > participant_counts[2]
    for output in with_dropouts:
        (row,) = output.metrics["history"]
        assert len(row["absent"]) == 10 - row["sites"]
        assert output.metrics["clients"] == baseline.metrics["clients"]

    for value in (0.1, 0.2, 0.4):
        output = outputs[f"Wrong labels: label_noise={value}"]
        assert output.participant_counts == [10]
        assert output.class_counts.sum(1).tolist() == baseline.class_counts.sum(1).tolist()
        assert output.metrics["clients"] != baseline.metrics["clients"]
    assert count_distinct_models(outputs.values()) == len(outputs) == 7


@pytest.mark.slow
def test_gap_experiment(run_experiment):
    outputs = run_experiment("gap")
    assert {name: output.participant_counts for name, output in outputs.items()} == {
        "Central training": [1],
        "An even split": [10],
        "A client per source": [2],
    }
    assert {output.class_counts.sum() for output in outputs.values()} == {CLIENT_FACE_COUNT}
    assert count_distinct_models(outputs.values()) == 3
    assert [run.config.rounds for run in plan_sweep(["experiment=gap"]).runs] == [20, 40, 40]


@pytest.mark.slow
def test_participation_experiment():
    configs = [run.config for run in plan_sweep(["experiment=participation", "seed=range(2)"]).runs]
    assert [config.seed for config in configs] == [0] * 22 + [1] * 22
    cohorts = {
        (config.client_count, config.participant_count, config.resample_participants)
        for config in configs
    }
    partial_cohorts = {
        (10, count, resample) for count in range(1, 10) for resample in (False, True)
    }
    assert cohorts == partial_cohorts | {(10, None, False), (1, None, False)}
    assert {config.strategy["target"] for config in configs} == {"flwr.serverapp.strategy.FedAvg"}


def test_participation_quick_experiment(run_experiment, tmp_path):
    outputs = run_experiment("participation_quick", "epochs=1")
    for count in (1, 3, 10):
        fixed = outputs[f"The same n clients: participants={count}"]
        resampled = outputs[f"n drawn anew: participants={count}"]
        assert fixed.participant_counts == resampled.participant_counts == [count]
        assert count_distinct_models([fixed, resampled]) == (1 if count == 10 else 2)
    single_client = outputs["A lone client"]
    assert_states_equal(
        single_client.weights, outputs["The same n clients: participants=1"].weights
    )
    assert outputs["Central training"].class_counts.sum(1).tolist() == [CLIENT_FACE_COUNT]
    assert len(list((tmp_path / "out/runs").iterdir())) == 6


def test_privacy_experiment(run_experiment):
    outputs = run_experiment("privacy", "public_epochs=1", "clients=2")
    epsilons = {name: output.metrics["settings"]["epsilon"] for name, output in outputs.items()}
    assert epsilons == {
        **{f"With a budget: epsilon={epsilon}": epsilon for epsilon in (1, 3, 8, 30)},
        "Without noise": None,
        "The starting model": None,
    }
    assert count_distinct_models(outputs.values()) == 6
    # The two images of the public split are withheld from the clients.
    assert {output.class_counts.sum() for output in outputs.values()} == {CLIENT_FACE_COUNT - 16}

    # DP-SGD keeps the batch normalization statistics of the pretrained model.
    initial_weights = outputs["The starting model"].weights
    key = next(key for key in initial_weights if key.endswith("running_mean"))
    assert initial_weights[key].any()
    changed = [
        name
        for name, output in outputs.items()
        if not np.array_equal(output.weights[key], initial_weights[key])
    ]
    assert changed == ["Without noise"]


def test_splits_experiment(run_experiment):
    outputs = run_experiment("splits")
    sizes = {name: output.class_counts.sum(1) for name, output in outputs.items()}
    assert set(sizes["Even"]) == {16, 24}
    assert sizes["Size skew"].max() >= 4 * sizes["Size skew"].min()
    assert outputs["Label skew"].metrics["settings"]["split"] == "dirichlet"
    assert list(outputs["A client per source"].metrics["clients"]) == ["a", "b"]
    assert sizes["Central training"].tolist() == [CLIENT_FACE_COUNT]
    assert len({tuple(output.class_counts.sum(0)) for output in outputs.values()}) == 1
    assert len({output.class_counts.tobytes() for output in outputs.values()}) == 5
    assert count_distinct_models(outputs.values()) == 5


@pytest.mark.slow
def test_strategies_experiment(run_experiment):
    # Momentum has no effect before the second round, nor a proximal term before the second step.
    outputs = run_experiment("strategies", "rounds=2", "clients=2", "batch_size=48")
    names = ["fedavg", "fedavgm", "nesterov", "fedprox", "fedadam"]
    for arm, split in [("Even", "even"), ("Label skew", "dirichlet")]:
        for name in names:
            settings = outputs[f"{arm}: strategy={name}"].metrics["settings"]
            assert settings["strategy"]["target"].lower().endswith(f".{name}")
            assert settings["split"] == split
    assert count_distinct_models(outputs.values()) == len(outputs) == 10
