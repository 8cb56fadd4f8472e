"""The content of a simulation's checkpoint, and its encoding as a model file."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, cast

import numpy as np

from fedmask.common.arrays import StateDict
from fedmask.common.schema import parse_as, schema, to_dict
from fedmask.models.config import FederatedModelConfig
from fedmask.models.serialization import ModelFile, select_prefixed
from fedmask_server.federation.round_record import RoundRecord
from fedmask_server.federation.state import ServerState
from fedmask_simulation.experiments.records import RoundMetrics

_CANDIDATE_PREFIX = "candidate"
_PUBLISHED_PREFIX = "published"
_STRATEGY_PREFIX = "velocity"
_CONTEXT_PREFIX = "context"


@schema
class _Metadata:
    version: int
    last: RoundRecord | None
    history: list[RoundMetrics]


@dataclass(frozen=True)
class RunCheckpoint:
    """All that a run needs to continue: the server's state, the clients' and the metrics so far."""

    state: ServerState
    client_contexts: dict[str, bytes] = field(default_factory=dict)
    history: list[RoundMetrics] = field(default_factory=list)

    def to_model_file(self) -> ModelFile:
        """Encode the checkpoint for a `ModelCheckpointer`."""
        state = self.state
        contexts = {
            name: np.frombuffer(context, np.uint8) for name, context in self.client_contexts.items()
        }
        parts: dict[str, StateDict] = {
            _CANDIDATE_PREFIX: state.candidate,
            _PUBLISHED_PREFIX: state.published,
            _STRATEGY_PREFIX: state.strategy_state,
            _CONTEXT_PREFIX: contexts,
        }
        arrays = {
            f"{prefix}/{name}": array
            for prefix, part in parts.items()
            for name, array in part.items()
        }
        metadata = _Metadata(version=state.version, last=state.last_round, history=self.history)
        return ModelFile(state.model_config, arrays, to_dict(metadata))

    @classmethod
    def from_model_file(cls, file: ModelFile, source: Path) -> Self:
        """Decode the result of `to_model_file`. Errors name `source`."""
        metadata = parse_as(_Metadata, file.provenance, source)
        state = ServerState(
            model_config=cast("FederatedModelConfig", file.config),
            candidate=select_prefixed(file.state, _CANDIDATE_PREFIX),
            published=select_prefixed(file.state, _PUBLISHED_PREFIX),
            version=metadata.version,
            strategy_state=select_prefixed(file.state, _STRATEGY_PREFIX),
            last_round=metadata.last,
        )
        contexts = select_prefixed(file.state, _CONTEXT_PREFIX)
        client_contexts = {name: array.tobytes() for name, array in contexts.items()}
        return cls(state, client_contexts, metadata.history)
