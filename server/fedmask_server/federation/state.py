"""Everything that the server carries from one round to the next."""

from dataclasses import dataclass, field
from typing import Self, cast

from fedmask.common.arrays import StateDict
from fedmask.models.config import FederatedModelConfig
from fedmask.models.serialization import ModelFile
from fedmask_server.federation.round_record import RoundRecord


@dataclass(frozen=True, kw_only=True)
class ServerState:
    """The state between two rounds.

    Attributes:
        model_config: The architecture of both models.
        candidate: The weights that training continues from, whether or not they are published.
        published: The weights that the sites are sent for inference.
        version: The round that produced `published`, or 0 for the starting model.
        strategy_state: The strategy's momentum or moment estimates.
        last_round: The record of the latest round, if there is one.
    """

    model_config: FederatedModelConfig
    candidate: StateDict
    published: StateDict
    version: int = 0
    strategy_state: StateDict = field(default_factory=dict)
    last_round: RoundRecord | None = None

    @classmethod
    def from_model(cls, model: ModelFile) -> Self:
        """Return the state before the first round, in which `model` is published as version 0."""
        model_config = cast("FederatedModelConfig", model.config)
        return cls(model_config=model_config, candidate=model.state, published=model.state)

    @property
    def completed_rounds(self) -> int:
        """The number of completed rounds, which a rollback does not decrease."""
        return self.last_round.round_number if self.last_round else 0
