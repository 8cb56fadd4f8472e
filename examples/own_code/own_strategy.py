"""A custom strategy: fedmask simulate DATA --out run --config-dir . strategy=sign_steps"""

from collections.abc import Iterable
from typing import override

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg


class SignSteps(FedAvg):
    """Moves every parameter by `step`, in the direction of the mean delta."""

    def __init__(self, step: float) -> None:
        super().__init__()
        self.step = step

    @override
    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Store the current parameters. fedmask sends the round's messages itself."""
        self.current_parameters = {name: array.numpy() for name, array in arrays.items()}
        return []

    @override
    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Return the new parameters. The only reply is the current ones plus the mean delta."""
        arrays, metrics = super().aggregate_train(server_round, replies)
        assert arrays is not None
        for name, current in self.current_parameters.items():
            mean_delta = arrays[name].numpy() - current
            arrays[name] = Array(current + self.step * np.sign(mean_delta))
        return arrays, metrics
