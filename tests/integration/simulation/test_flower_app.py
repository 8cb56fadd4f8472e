"""The Flower app, on a grid that calls it directly. `tests/e2e/test_ray.py` uses `flwr run`."""

import shlex
import tomllib
import zipfile
from contextlib import ExitStack, closing
from io import BytesIO
from pathlib import Path

import pytest
from flwr.cli.build import build_fab_from_disk
from flwr.cli.config_utils import load_and_validate

from fedmask.common.errors import ConfigError
from fedmask.flower.grids import SimulatedGrid, create_context
from fedmask.flower.strategy_grid import ensure_task_identity
from fedmask_simulation import flower_app
from tests.helpers.assertions import assert_states_equal
from tests.helpers.config import TINY_CLASSIFIER
from tests.helpers.simulation import load_weights, read_metrics

APP_DIRECTORY = Path(__file__).parents[3] / "examples/flower-app"


@pytest.fixture
def run_app(sample_directory, tmp_path, monkeypatch):
    """A function that runs the app on two nodes, with the example's defaults and `overrides`."""

    def run_on_nodes(overrides, node_config):
        def handle_message(message, context):
            context.node_config |= node_config
            return flower_app.client_app(message, context), context

        project = tomllib.loads((APP_DIRECTORY / "pyproject.toml").read_text())
        context = create_context()
        context.run_config = project["tool"]["flwr"]["app"]["config"]
        context.run_config |= {"data": str(sample_directory), "out": str(tmp_path / "app")}
        context.run_config |= overrides
        grid = SimulatedGrid(handle_message, {"a": b"", "b": b""})
        with closing(grid), ensure_task_identity():
            flower_app.server_app(grid, context)

    monkeypatch.setattr(flower_app, "_MAX_CONCURRENT_MESSAGES", 1)  # This grid has no locks.
    with ExitStack() as node_resources:
        monkeypatch.setattr(flower_app, "_node_resources", node_resources)
        yield run_on_nodes


def test_app_builds():
    load_and_validate(APP_DIRECTORY / "pyproject.toml")
    assert (
        "fedmask_app.py" in zipfile.ZipFile(BytesIO(build_fab_from_disk(APP_DIRECTORY))).namelist()
    )


def test_app_has_a_client_for_each_node_and_matches_the_command(run_app, simulate, tmp_path):
    settings = ["rounds=2", "keep_adam=true", "split=dirichlet", "holdout=0", "device=cpu"]
    run_app({"settings": shlex.join([*TINY_CLASSIFIER, *settings])}, {"num-partitions": 2})
    simulate(*settings, "clients=2")
    assert_states_equal(load_weights(tmp_path / "app"), load_weights(tmp_path / "out"))
    app_round, command_round = (
        read_metrics(tmp_path / name)["history"][-1] for name in ("app", "out")
    )
    assert app_round["local_loss"] == pytest.approx(command_round["local_loss"])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"data": ""}, "lacks data"), ({"out": "run"}, "absolute path"), ({}, "simulation runtime")],
)
def test_invalid_config_or_a_deployment_is_rejected(run_app, overrides, message):
    with pytest.raises(ConfigError, match=message):
        run_app(overrides, {})
