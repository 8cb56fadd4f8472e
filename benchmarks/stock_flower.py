"""A stock Flower app with SecAgg+, whose clients do not train. `secure_round.py` packages it."""

import json
import time
from pathlib import Path
from typing import override

import numpy as np
from flwr.app import Context
from flwr.client import Client, NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import NDArrays, Scalar, ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.serverapp import Grid, ServerApp

CLIENT_COUNT = 3

_UPDATE_PER_ROUND = 0.1
_EXAMPLE_COUNT = 100
_MAX_AGGREGATION_ERROR = 0.01


class _ConstantUpdateClient(NumPyClient):
    @override
    def fit(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[NDArrays, int, dict[str, Scalar]]:
        return [parameters[0] + np.float32(_UPDATE_PER_ROUND)], _EXAMPLE_COUNT, {}


def _create_client(context: Context) -> Client:
    return _ConstantUpdateClient().to_client()


client_app = ClientApp(client_fn=_create_client, mods=[secaggplus_mod])
server_app = ServerApp()


@server_app.main()
def _run_rounds(grid: Grid, context: Context) -> None:
    """Write a JSON list of the start time and each round's end time to the file `result`."""
    end_times = []

    def record_round(round_number: int, arrays: NDArrays, _: dict[str, Scalar]) -> None:
        error = abs(arrays[0].mean() - round_number * _UPDATE_PER_ROUND)
        assert error < _MAX_AGGREGATION_ERROR, f"round {round_number} did not aggregate"
        end_times.append(time.monotonic())

    initial_weights = [np.zeros(int(context.run_config["parameters"]), np.float32)]
    strategy = FedAvg(
        fraction_evaluate=0,
        min_fit_clients=CLIENT_COUNT,
        min_available_clients=CLIENT_COUNT,
        initial_parameters=ndarrays_to_parameters(initial_weights),
        evaluate_fn=record_round,
    )
    config = ServerConfig(num_rounds=int(context.run_config["rounds"]))
    secure_aggregation = SecAggPlusWorkflow(
        num_shares=CLIENT_COUNT, reconstruction_threshold=CLIENT_COUNT - 1
    )
    workflow = DefaultWorkflow(fit_workflow=secure_aggregation)
    workflow(grid, LegacyContext(context, config, strategy))
    Path(str(context.run_config["result"])).write_text(json.dumps(end_times))
