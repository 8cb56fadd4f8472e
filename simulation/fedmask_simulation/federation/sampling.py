"""Choosing the participants and the dropouts of each simulated round."""

from collections.abc import Sequence
from typing import NamedTuple, override

import numpy as np

from fedmask.flower.grids import SimulatedGrid
from fedmask_server.federation.sampling import ClientSampler
from fedmask_simulation.config import SimulationConfig


class Participation(NamedTuple):
    """The clients that are selected for a round, and those of them that will drop out."""

    participants: list[str]
    dropouts: set[str]


def sample_participation(
    client_names: Sequence[str],
    config: SimulationConfig,
    *,
    completed_rounds: int,
    retry_count: int,
) -> Participation:
    """Sample one attempt's clients. It keeps no state, so a resumed run samples the same ones."""
    rng = np.random.default_rng([config.seed, completed_rounds, retry_count])
    candidates = list(client_names)
    if config.resample_participants:
        candidates = rng.permutation(candidates).tolist()
    participants = candidates[: config.participant_count]
    dropouts = {name for name in participants if rng.random() < config.dropout_probability}
    return Participation(participants, dropouts)


class SimulatedClientSampler(ClientSampler):
    """Selects the participants, and tells `grid` which of them drop out."""

    def __init__(self, config: SimulationConfig, grid: SimulatedGrid) -> None:
        self._config = config
        self._grid = grid

    @override
    def sample_clients(
        self, online_names: Sequence[str], *, completed_rounds: int, retry_count: int
    ) -> list[str]:
        participation = sample_participation(
            online_names, self._config, completed_rounds=completed_rounds, retry_count=retry_count
        )
        self._grid.dropouts = participation.dropouts
        return participation.participants
