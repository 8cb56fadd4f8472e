"""The Ray engine and `flwr run`, in a network namespace whose only interface is loopback."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.helpers.assertions import assert_states_equal
from tests.helpers.config import TINY_CLASSIFIER
from tests.helpers.network_namespace import LOOPBACK_ONLY_PREFIX, can_create_network_namespace
from tests.helpers.simulation import load_weights

REPOSITORY_ROOT = Path(__file__).parents[2]
OVERRIDES = [
    *TINY_CLASSIFIER,
    "rounds=2",
    "clients=3",
    "summation=masked",
    "keep_adam=true",
    "device=cpu",
]


def run_isolated_simulation(module, data, output_directory, *overrides, environment=None):
    """Run `python -m MODULE simulate` in a network namespace, and return its standard output."""
    arguments = ["simulate", data, "--out", output_directory, *OVERRIDES, *overrides]
    result = subprocess.run(
        [*LOOPBACK_ONLY_PREFIX, sys.executable, "-m", module, *arguments],
        cwd=REPOSITORY_ROOT,
        env=os.environ | {"OMP_NUM_THREADS": "1"} | (environment or {}),
        capture_output=True,
        text=True,
        timeout=400,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def prepare_ray_environment(home_directory):
    # Without this file in its home directory, Ray probes the clouds' metadata addresses.
    (home_directory / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home_directory),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


@pytest.fixture(scope="module")
def local_engine_weights(sample_directory, tmp_path_factory):
    if not find_spec("ray"):
        pytest.skip("Ray is not installed")
    if not can_create_network_namespace():
        pytest.skip("a network namespace cannot be created")
    output_directory = tmp_path_factory.mktemp("local")
    run_isolated_simulation("fedmask", sample_directory, output_directory)
    return load_weights(output_directory)


@pytest.mark.slow
def test_two_node_cluster_matches_the_local_engine(
    local_engine_weights, sample_directory, tmp_path
):
    environment = prepare_ray_environment(tmp_path)
    stdout = run_isolated_simulation(
        "tests.helpers.ray_cluster", sample_directory, tmp_path / "out", environment=environment
    )
    assert "actor_count=2" in stdout
    assert_states_equal(load_weights(tmp_path / "out"), local_engine_weights)


@pytest.mark.slow
def test_cluster_started_by_the_command_matches_the_local_engine(
    local_engine_weights, sample_directory, tmp_path
):
    run_isolated_simulation("fedmask", sample_directory, tmp_path, "engine=ray")
    assert_states_equal(load_weights(tmp_path), local_engine_weights)


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_flwr_run_matches_the_local_engine(local_engine_weights, sample_directory, tmp_path):
    settings = " ".join(override for override in OVERRIDES if override != "clients=3")
    arguments = [
        *("run", "examples/flower-app", "--stream"),
        *("--federation-config", "num-supernodes=3 client-resources-num-cpus=1"),
        *("--run-config", f"data='{sample_directory}' out='{tmp_path}/out' settings='{settings}'"),
    ]
    environment = prepare_ray_environment(tmp_path) | {
        "FLWR_HOME": str(tmp_path / "flwr"),
        "OMP_NUM_THREADS": "1",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    result = subprocess.run(
        [*LOOPBACK_ONLY_PREFIX, sys.executable, "-m", "tests.helpers.flower_run", *arguments],
        cwd=REPOSITORY_ROOT,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert "Round 2: " in result.stdout, result.stdout + result.stderr
    assert_states_equal(load_weights(tmp_path / "out"), local_engine_weights)
