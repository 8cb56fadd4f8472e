"""`fedmask search space=full`, and training from its result."""

import json

import onnx
import onnxruntime
import pytest

from fedmask.cli.datasets import load_training_images
from fedmask.common.issues import IssueCollector, log_issue
from fedmask.models.serialization import ModelFile
from fedmask.search.full_job import _FullSearch
from fedmask.search.latency import export_untrained
from tests.helpers.config import TINY_CLASSIFIER, load_training_config

# A tiny network's latency is mostly overhead, so the budget admits every architecture.
SHORT_SEARCH = [
    *TINY_CLASSIFIER,
    *("space=full", "device=cpu", "epochs=1", "holdout=0.3", "candidates=2", "latency_budget=100"),
    *("trials.seeds=2", "trials.epochs=1", "trials.epoch_size=16"),
]


def test_timed_network_has_only_int8_convolutions(sample_directory, tmp_path):
    image = load_training_images([sample_directory], None, IssueCollector(log_issue))[0]
    graph = export_untrained(load_training_config(*TINY_CLASSIFIER).model, image)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    operators = [node.op_type for node in onnx.load(tmp_path / "optimized.onnx").graph.node]
    assert operators.count("QLinearConv") == 20


@pytest.mark.slow
def test_interrupted_search_resumes_and_its_result_trains(
    sample_directory, tmp_path, cli, monkeypatch
):
    run_trial = _FullSearch._run_trial
    calls = []

    def interrupt_third_trial(search, name, architecture, seed):
        calls.append(f"{name}-{seed}")
        if len(calls) == 3:
            raise KeyboardInterrupt
        return run_trial(search, name, architecture, seed)

    monkeypatch.setattr(_FullSearch, "_run_trial", interrupt_third_trial)
    output_directory = tmp_path / "search"
    command = ["search", sample_directory, "--out", output_directory, "--json", *SHORT_SEARCH]
    assert cli(*command).exit_code == 130
    assert "other data or settings" in cli(*command, "seed=1").stderr
    resumed = cli(*command)
    assert "supernet" not in resumed.stderr
    assert calls[:4] == ["searched-0", "random-0", "plain-0", "plain-0"]
    assert len(calls) == 9

    report = resumed.json
    assert [row["name"] for row in report["comparison"]] == [
        "searched",
        "random",
        "plain",
        "reference",
    ]
    record = json.loads((output_directory / "search.json").read_text())
    assert record["verdict"] == report["verdict"]
    assert not list(output_directory.rglob("checkpoint.*"))
    overrides = report["setting"].split()
    architecture = load_training_config(*overrides).model
    assert ModelFile.load(output_directory / "model.safetensors").config == architecture

    start = output_directory / "trials/reference-0/model.safetensors"
    settings = [f"start={start}", "inherit=true", "epochs=1", *overrides]
    assert cli("train", sample_directory, "--out", tmp_path, *settings).exit_code == 0
    assert ModelFile.load(tmp_path / "model.safetensors").config == architecture


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("latency_budget=0.001", "the smallest plain network has a latency of"),
        ("model.bottleneck=true", "needs ResNet18's layout"),
        ("holdout=0.0001", "0 holdout faces"),
    ],
)
def test_impossible_search_fails_before_training(
    sample_directory, tmp_path, cli, override, message
):
    result = cli("search", sample_directory, "--out", tmp_path, *SHORT_SEARCH, override)
    assert result.exit_code == 1
    assert message in result.stderr
    assert not list(tmp_path.iterdir())
