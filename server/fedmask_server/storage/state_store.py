"""The `StateStore` of a deployed server."""

from typing import Any, override

from fedmask.common.logging import logger
from fedmask.common.schema import to_dict
from fedmask_server.config import ServerConfig
from fedmask_server.federation.initialization import create_starting_model
from fedmask_server.federation.round_record import RoundRecord
from fedmask_server.federation.state import ServerState
from fedmask_server.federation.state_store import StateStore, generate_attempt_id
from fedmask_server.storage.directory import ServerDirectory
from fedmask_server.storage.model_registry import ModelRegistry, StoredState
from fedmask_server.storage.retention import apply_retention


class DirectoryStateStore(StateStore):
    """Keeps the state in a server directory, and caches it until a rollback.

    Attributes:
        starting_weights: Version 0.
    """

    def __init__(self, directory: ServerDirectory, config: ServerConfig) -> None:
        self._directory = directory
        self._config = config
        self._rounds = directory.rounds
        self._registry = ModelRegistry(directory)
        starting_model = self._registry.initialize(lambda: create_starting_model(config))
        self.starting_weights = starting_model.state
        # Model files may be shared, so they contain no local path, address or site name.
        self._settings = to_dict(config) | {"start": starting_model.provenance, "listen": None}
        self._cached: StoredState | None = None

    def is_rolled_back(self) -> bool:
        """Return whether a rollback or a restore has changed the state since the last `load`."""
        if self._cached is None:
            return False
        return self._cached.generation != self._rounds.get_head().generation

    @override
    def load(self) -> ServerState:
        if self._cached is None or self.is_rolled_back():
            self._cached = self._registry.load_state()
        return self._cached.state

    @override
    def create_attempt_id(self) -> str:
        attempt_id = generate_attempt_id()
        self._rounds.add_attempt(attempt_id)
        return attempt_id

    @override
    def commit(self, state: ServerState) -> bool:
        record = state.last_round
        assert record is not None
        assert self._cached is not None, "call load first"
        generation = self._cached.generation
        if not self._registry.commit_round(state, generation, self._build_provenance(record)):
            logger.info("Round %d is discarded after a rollback or a restore", record.round_number)
            return False
        self._cached = StoredState(state, generation)
        apply_retention(self._directory, self._config)
        return True

    def _build_provenance(self, record: RoundRecord) -> dict[str, Any]:
        return {
            "data": "the sites' own faces",
            "federation": {
                "rounds": record.round_number,
                "sites": len(record.participants),
                "accuracy": record.accuracy,
                "accuracy_interval": record.accuracy_interval,
            },
            "settings": self._settings,
        }
