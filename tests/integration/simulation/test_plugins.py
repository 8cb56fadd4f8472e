"""The network and the strategy in `examples/own_code`."""

import shutil
from pathlib import Path

import numpy as np

from tests.helpers.simulation import load_weights, read_metrics

EXAMPLE_DIRECTORY = Path(__file__).parents[3] / "examples/own_code"


def test_plugin_network_trains_and_loads_only_with_config_dir(
    simulate, cli, sample_directory, tmp_path
):
    overrides = [
        "rounds=8",
        "clients=2",
        "epochs=3",
        "lr=0.01",
        "batch_size=16",
        "augment.camera=0",
    ]
    report = simulate(
        "--config-dir", EXAMPLE_DIRECTORY, *overrides, model=["model=small_convnet"]
    ).json
    assert report["accuracy"] > 0.6
    assert "--config-dir" in cli("evaluate", sample_directory, "--model", report["model"]).error

    onnx_path = tmp_path / "model.onnx"
    cli("export", report["model"], "--out", onnx_path, "--config-dir", EXAMPLE_DIRECTORY)
    evaluation = cli("evaluate", sample_directory, "--model", onnx_path, "--json").json
    assert evaluation["classifier"]["accuracy"] > 0.6


def test_plugin_strategy_runs_with_secure_aggregation(simulate, tmp_path):
    # Hydra's grammar reserves the punctuation in this name.
    plugin_directory = shutil.copytree(EXAMPLE_DIRECTORY, tmp_path / "my (own), code")
    arguments = ["--config-dir", plugin_directory, "strategy=sign_steps", "rounds=1", "clients=3"]
    simulate(*arguments, "strategy.step=0", output_name="initial")
    assert simulate(*arguments, "summation=masked").exit_code == 0

    initial_weight = load_weights(tmp_path / "initial")["0.0.weight"]
    trained_weight = load_weights(tmp_path / "out")["0.0.weight"]
    np.testing.assert_allclose(abs(trained_weight - initial_weight), 0.01, atol=1e-6)
    assert read_metrics(tmp_path / "out")["rounds"] == 1
