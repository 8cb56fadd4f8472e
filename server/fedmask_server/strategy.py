"""Strategies that Flower lacks. Settings and model files refer to them by this module's name."""

from collections.abc import Iterable
from typing import override

import numpy as np
from flwr.app import Array, ArrayRecord, Message, MetricRecord
from flwr.serverapp.strategy import FedAvgM


class Nesterov(FedAvgM):
    """FedAvgM with Nesterov momentum (Sutskever et al. 2013, section 2)."""

    @override
    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        previous_velocities = self.momentum_vector
        arrays, metrics = super().aggregate_train(server_round, replies)
        if arrays and self.momentum_vector:
            # With momentum m, gradient g and previous velocity u, FedAvgM steps by v = m u + g.
            # Nesterov's step is g + m v, which is larger by m (v - u).
            scale = self.server_learning_rate * self.server_momentum
            velocities = zip(list(arrays), self.momentum_vector, strict=True)
            for index, (name, velocity) in enumerate(velocities):
                change = velocity - previous_velocities[index] if previous_velocities else velocity
                arrays[name] = Array(np.asarray(arrays[name].numpy() - scale * change))
        return arrays, metrics
