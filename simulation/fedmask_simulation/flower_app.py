"""`server_app` and `client_app`, with which `flwr run` simulates on Flower's own runtime.

They run the job of `fedmask simulate`. `examples/flower-app/pyproject.toml` has their run config.
"""

import logging
import shlex
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import override

import torch
from flwr.app import Context
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from fedmask.cli.datasets import load_images, load_training_images
from fedmask.cli.output import print_report
from fedmask.common.errors import ConfigError, DataError, FedmaskError, format_error
from fedmask.common.issues import IssueCollector, log_issue
from fedmask.common.logging import log_to_stderr, logger
from fedmask.common.schema import parse_as, schema, to_json
from fedmask.config.plugins import use_plugin_directory
from fedmask.flower.relay import create_relay_app, create_relay_handler, wait_for_nodes
from fedmask_client.federation.client import ClientDataset
from fedmask_simulation.config import SimulationConfig
from fedmask_simulation.experiments.datasets import SimulationData
from fedmask_simulation.experiments.sweeps import plan_sweep
from fedmask_simulation.federation.clients import create_simulated_client_app
from fedmask_simulation.federation.engines import Engine, Workers
from fedmask_simulation.federation.partitioning import partition_faces
from fedmask_simulation.job import run_simulation_job

_MAX_CONCURRENT_MESSAGES = 32  # Each occupies a thread, which polls for its reply.
_node_resources = ExitStack()  # It is never closed, because it lasts as long as the actor.


@schema
class _Inputs:
    """The run config's inputs, which each node reads for itself."""

    data: Path
    val: Path | None
    config_dir: Path | None
    class_map: tuple[str, ...]


@schema
class _RunDescription:
    inputs: _Inputs
    config: SimulationConfig
    private_keys: dict[str, bytes]


class _FlowerEngine(Engine):
    """Runs the clients on the nodes of `grid`."""

    def __init__(self, grid: Grid, node_ids: list[int], inputs: _Inputs) -> None:
        self._grid = grid
        self._node_ids = node_ids
        self._inputs = inputs

    @override
    def create_workers(
        self,
        config: SimulationConfig,
        datasets: Mapping[str, ClientDataset],
        private_keys: Mapping[str, bytes],
    ) -> Workers:
        run = _RunDescription(inputs=self._inputs, config=config, private_keys=dict(private_keys))
        handler = create_relay_handler(self._grid, self._node_ids, to_json(run))
        return Workers(handler, min(len(self._node_ids), _MAX_CONCURRENT_MESSAGES))


server_app = ServerApp()


@server_app.main()
def run_server(grid: Grid, context: Context) -> None:
    """Run the job. A user's error is one line, and any other gets Flower's traceback."""
    with log_to_stderr():
        try:
            _run_job(grid, context.run_config)
        except (FedmaskError, OSError) as error:
            logger.error("%s", format_error(error))
            logging.getLogger("flwr").setLevel(logging.CRITICAL)
            raise


def _run_job(grid: Grid, run_config: Mapping[str, object]) -> None:
    data = _get_path(run_config, "data")
    output_directory = _get_path(run_config, "out")
    if data is None or output_directory is None:
        raise ConfigError(
            "the run config lacks data or out", "pass --run-config \"data='/DATA' out='/DIR'\""
        )
    inputs = _Inputs(
        data=data,
        val=_get_path(run_config, "val"),
        config_dir=_get_path(run_config, "config-dir"),
        class_map=tuple(_split_text(run_config, "map")),
    )
    node_ids = wait_for_nodes(grid)
    issues = IssueCollector(log_issue)
    with use_plugin_directory(inputs.config_dir):
        settings = _split_text(run_config, "settings")
        sweep = plan_sweep([f"clients={len(node_ids)}", *settings, "engine=ray"])
        images = load_training_images([data], inputs.class_map, issues)
        validation_images = load_images(inputs.val, inputs.class_map, issues) if inputs.val else []
        engine = _FlowerEngine(grid, node_ids, inputs)
        outcome = run_simulation_job(
            sweep, images, validation_images, output_directory, issues, engine=engine
        )
    print_report(outcome.summarize(), as_json=False)
    if issues.has_errors:
        raise DataError("the report is written, but files were skipped or runs failed")


def _get_path(run_config: Mapping[str, object], key: str) -> Path | None:
    if not run_config.get(key):
        return None
    path = Path(str(run_config[key])).expanduser()
    if not path.is_absolute():
        raise ConfigError(
            f"{key}='{path}' is relative, but Flower runs the app in another directory",
            "give an absolute path",
        )
    return path


def _split_text(run_config: Mapping[str, object], key: str) -> list[str]:
    try:
        return shlex.split(str(run_config.get(key, "")))
    except ValueError as error:
        raise ConfigError(f"{key} in the run config: {error}") from None


@lru_cache(maxsize=1)
def _load_data(inputs: _Inputs) -> SimulationData:
    issues = IssueCollector()  # The server has reported them.
    _node_resources.enter_context(use_plugin_directory(inputs.config_dir))
    images = load_training_images([inputs.data], inputs.class_map, issues)
    return SimulationData.load(images, [], issues)


@lru_cache(maxsize=1)
def _create_node_app(description: str) -> ClientApp:
    """Create the app of a run's clients. It repeats the server's partitioning, from the seed."""
    run = parse_as(_RunDescription, description, "the run's description")
    config = run.config
    if run.inputs.val and config.dev_fraction is None:
        config = replace(config, dev_fraction=0)  # as the server, which has loaded `val`, decides
    partitions = partition_faces(_load_data(run.inputs).split(config).clients, config)
    return create_simulated_client_app(
        config, partitions.__getitem__, run.private_keys, threads_per_worker=torch.get_num_threads()
    )


client_app = create_relay_app(_create_node_app)
