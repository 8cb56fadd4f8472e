"""What a client remembers between messages, in its Flower `Context`."""

from typing import cast

from flwr.app import ConfigRecord, Context

from fedmask.common.arrays import StateDict
from fedmask.common.schema import parse_as, to_json
from fedmask.federation.messages import parse_state
from fedmask.flower.grids import set_train_loss
from fedmask.models.config import FederatedModelConfig
from fedmask.models.serialization import serialize_state
from fedmask_client.federation.aggregation import Session

# A simulation's checkpoint stores these keys.
_RECORD_NAME = "fedmask"
_SESSION_KEY = "session"
_VERSION_KEY = "version"
_OPTIMIZER_STATE_KEY = "adam"
_OPTIMIZER_MODEL_KEY = "adam_for"


class ClientState:
    """A typed view of the client's record in `context`."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._record = cast("ConfigRecord", context.state.setdefault(_RECORD_NAME, ConfigRecord()))

    def pop_session(self) -> Session | None:
        """Remove and return the session of the current attempt, if there is one."""
        serialized = self._record.pop(_SESSION_KEY, None)
        return parse_as(Session, serialized, "session") if serialized else None

    def discard_session(self) -> None:
        """Erase the secrets of an attempt that the server has abandoned."""
        self._record.pop(_SESSION_KEY, None)

    def save_session(self, session: Session) -> None:
        """Keep `session` for the attempt's next stage."""
        self._record[_SESSION_KEY] = to_json(session)

    def record_published_version(self, version: int) -> None:
        """Record a model version. A rollback to an earlier one invalidates the optimizer state."""
        if version < cast("int", self._record.get(_VERSION_KEY, 0)):
            self._record.pop(_OPTIMIZER_MODEL_KEY, None)
        self._record[_VERSION_KEY] = version

    def record_train_loss(self, loss: float | None) -> None:
        """Keep the round's loss. No message has it: only a simulation can read the context."""
        set_train_loss(self._context, loss)

    def load_optimizer_state(self, model_config: FederatedModelConfig) -> StateDict:
        """Return the saved optimizer state, or an empty one unless it is for `model_config`."""
        if self._record.get(_OPTIMIZER_MODEL_KEY) != to_json(model_config):
            return {}
        return parse_state(cast("bytes", self._record[_OPTIMIZER_STATE_KEY]))

    def save_optimizer_state(
        self, model_config: FederatedModelConfig, optimizer_state: StateDict
    ) -> None:
        """Keep the optimizer state for the next round on the same architecture."""
        self._record[_OPTIMIZER_STATE_KEY] = serialize_state(optimizer_state)
        self._record[_OPTIMIZER_MODEL_KEY] = to_json(model_config)
