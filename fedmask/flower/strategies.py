"""Flower's strategies as functions of an explicit state, which can be saved and rolled back.

Whatever a strategy asks for is either applied, or rejected with a `ConfigError` that names it.
"""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, override

import numpy as np
from flwr.app import (
    Array,
    ArrayRecord,
    ConfigRecord,
    Message,
    MessageType,
    MetricRecord,
    RecordDict,
)
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.serverapp.exception import AggregationError, InconsistentMessageReplies
from flwr.serverapp.strategy import Bulyan, FedAvg, FedMedian, FedTrimmedAvg, MultiKrum, QFedAvg
from numpy.typing import NDArray

from fedmask.common.arrays import StateDict
from fedmask.common.errors import ConfigError, join_lines
from fedmask.flower.grids import TRAIN_LOSS_KEY
from fedmask.flower.messages import create_instruction
from fedmask.flower.strategy_grid import StrategyGrid, ensure_task_identity

MEAN_NODE_ID = SUPERLINK_NODE_ID
"""The source of the reply that stands for the mean of all clients."""

# The attributes in which Flower's strategies keep one array for each parameter between rounds.
_LIST_ATTRIBUTE = "momentum_vector"
_STATE_ATTRIBUTES = (_LIST_ATTRIBUTE, "m_t", "v_t")
_PER_CLIENT_STRATEGIES = (FedMedian, FedTrimmedAvg, MultiKrum, Bulyan, QFedAvg)
_UNCALLED_METHODS = ("start", "configure_evaluate", "aggregate_evaluate")
_DEFAULT_MIN_NODES = 2  # Flower's, which must not exclude a federation of one client
_ROUND_KEY = "server-round"


class TrainInstructions(NamedTuple):
    """The clients that a strategy has selected, and the config entries that it has changed."""

    node_ids: set[int]
    changes: dict[str, object]


class ClientResult(NamedTuple):
    """The content of a reply. `loss` is None outside simulations."""

    node_id: int
    parameters: StateDict
    example_count: float
    loss: float | None


class StrategyResult(NamedTuple):
    """The parameters after a strategy's step, and the state for its next step."""

    parameters: StateDict
    strategy_state: StateDict


class _ArrayRecord(ArrayRecord):
    """Omits the garbage collection that Flower forces here, which takes a second with torch."""

    @override
    def to_numpy_ndarrays(self, *, keep_input: bool = True) -> list[NDArray[Any]]:
        arrays = super().to_numpy_ndarrays()
        if not keep_input:
            self.clear()
        return arrays


class StrategyAdapter:
    """Runs a subclass of Flower's FedAvg: `configure_round`, and then `aggregate_results`.

    Args:
        strategy: The instance.
        name: Its name in error messages.
        seed: With the round, it seeds the global generators of `random` and NumPy for each call.
    """

    def __init__(self, strategy: object, name: str, seed: int = 0) -> None:
        if not isinstance(strategy, FedAvg):
            raise ConfigError(
                f"strategy {name}: not a subclass of FedAvg", "derive it from Flower's FedAvg"
            )
        self._strategy = strategy
        self._name = name
        self._seed = seed
        with self._name_errors():
            _check_options(strategy)

    @property
    def needs_individual_updates(self) -> bool:
        """Whether it is one of Flower's strategies that cannot work on a sum."""
        return isinstance(self._strategy, _PER_CLIENT_STRATEGIES)

    @property
    def allows_evaluation(self) -> bool:
        """Whether the clients may evaluate, which `fraction_evaluate=0` turns off."""
        return self._strategy.fraction_evaluate > 0

    @property
    def proximal_mu(self) -> float:
        """The coefficient of FedProx's proximal term, or 0 for other strategies."""
        return float(getattr(self._strategy, "proximal_mu", 0))

    def configure_round(
        self,
        round_number: int,
        parameters: StateDict,
        strategy_state: StateDict,
        client_names: Mapping[int, str],
        config: Mapping[str, float],
    ) -> TrainInstructions:
        """Call `configure_train`, and return what its messages ask for.

        Args:
            round_number: The current round, from 1.
            parameters: The global parameters.
            strategy_state: The previous result's state, or an empty one. It replaces the state in
                the strategy object, which a restart or a rollback makes invalid.
            client_names: The available clients, by node ID.
            config: The training settings that apply unless the strategy changes them.
        """
        strategy = self._strategy
        self._set_state(strategy_state, list(parameters))
        arguments = (
            round_number,
            _to_array_record(parameters),
            ConfigRecord(dict(config)),
            StrategyGrid(client_names),
        )
        with self._name_errors(), ensure_task_identity(), _seed_globals(self._seed, round_number):
            _limit_min_nodes(strategy, len(client_names))
            # A strategy that returns no message leaves the sampling to FedAvg.
            messages = list(strategy.configure_train(*arguments) or ()) or list(
                FedAvg.configure_train(strategy, *arguments)
            )
            return _parse_instructions(messages, parameters, client_names, config)

    def aggregate_results(
        self, round_number: int, parameters: StateDict, results: Sequence[ClientResult]
    ) -> StrategyResult:
        """Call `aggregate_train`. `parameters` are those that `configure_round` was given."""
        replies = [self._create_reply(result) for result in results]
        with self._name_errors(), _seed_globals(self._seed, round_number, 1):
            arrays, _ = self._strategy.aggregate_train(round_number, replies)
            if arrays is None:
                raise ConfigError(f"returned no model for {len(replies)} replies")
            for name, array in parameters.items():
                if name not in arrays or tuple(arrays[name].shape) != array.shape:
                    raise ConfigError(f"returned no array {name} of shape {array.shape}")
        aggregated = {
            name: arrays[name].numpy().astype(np.float32, copy=False) for name in parameters
        }
        return StrategyResult(aggregated, self._get_state(list(parameters)))

    @contextmanager
    def _name_errors(self) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            raise ConfigError(f"strategy {self._name}: {error.cause}", error.remedy) from None
        except (AggregationError, InconsistentMessageReplies, ValueError) as error:
            raise ConfigError(f"strategy {self._name}: {join_lines(error)}") from error

    def _create_reply(self, result: ClientResult) -> Message:
        strategy = self._strategy
        metrics = MetricRecord({strategy.weighted_by_key: result.example_count})
        if result.loss is not None:
            metrics[getattr(strategy, "train_loss_key", TRAIN_LOSS_KEY)] = result.loss
        arrays = _to_array_record(result.parameters)
        content = RecordDict({strategy.arrayrecord_key: arrays, "metrics": metrics})
        return Message(content, reply_to=create_instruction(RecordDict(), 0, result.node_id))

    def _set_state(self, state: StateDict, names: list[str]) -> None:
        attributes = vars(self._strategy)
        attributes["current_arrays"] = None
        for attribute in attributes.keys() & _STATE_ATTRIBUTES:
            keys = {name: f"{attribute}/{name}" for name in names}
            if not all(key in state for key in keys.values()):
                attributes[attribute] = None
            elif attribute == _LIST_ATTRIBUTE:
                attributes[attribute] = [state[key] for key in keys.values()]
            else:
                attributes[attribute] = {name: state[key] for name, key in keys.items()}

    def _get_state(self, names: list[str]) -> StateDict:
        state: StateDict = {}
        for attribute in _STATE_ATTRIBUTES:
            if arrays := getattr(self._strategy, attribute, None):
                if not isinstance(arrays, dict):
                    arrays = dict(zip(names, arrays, strict=True))
                state |= {f"{attribute}/{name}": array for name, array in arrays.items()}
        return state


def _check_options(strategy: FedAvg) -> None:
    if not hasattr(strategy, "fraction_train"):
        raise ConfigError("FedAvg is not initialized", "call super().__init__()")
    if not 0 < strategy.fraction_train <= 1:
        raise ConfigError(f"fraction_train={strategy.fraction_train} is not in (0, 1]")
    if strategy.fraction_evaluate not in (0, 1):
        raise ConfigError(
            f"fraction_evaluate={strategy.fraction_evaluate} is not supported, "
            "because the clients that train also evaluate",
            "set it to 0 or 1",
        )
    for method_name in _UNCALLED_METHODS:
        if getattr(type(strategy), method_name) is not getattr(FedAvg, method_name):
            raise ConfigError(
                f"overrides {method_name}, which fedmask does not call",
                "remove it, and use holdout, dev or --val to evaluate",
            )


def _limit_min_nodes(strategy: FedAvg, client_count: int) -> None:
    """Keep Flower's sampling from waiting forever for more clients."""
    for name in ("min_train_nodes", "min_available_nodes"):
        min_count = getattr(strategy, name)
        if min_count > max(client_count, _DEFAULT_MIN_NODES):
            raise ConfigError(
                f"{name}={min_count}, but the round has {client_count} clients", "lower it"
            )
        setattr(strategy, name, min(min_count, client_count))


def _parse_instructions(
    messages: Sequence[Message],
    parameters: StateDict,
    client_names: Mapping[int, str],
    default_config: Mapping[str, float],
) -> TrainInstructions:
    node_ids = {message.metadata.dst_node_id for message in messages}
    if unknown_ids := node_ids - client_names.keys():
        raise ConfigError(f"node {min(unknown_ids)} is not in grid.get_node_ids()")
    if len(node_ids) < len(messages):
        raise ConfigError("configure_train returned several messages for one node")
    if other_types := {message.metadata.message_type for message in messages} - {MessageType.TRAIN}:
        raise ConfigError(f"message_type '{min(other_types)}' is not supported")

    contents = {id(message.content): message.content for message in messages}.values()
    _check_records(list(contents), parameters)
    first, *others = (_find_changes(content, default_config) for content in contents)
    for changes in others:
        for key in first.keys() | changes.keys():
            if first.get(key) != changes.get(key):
                raise ConfigError(
                    f"config['{key}'] differs between clients, but a round has one config",
                    "vary the clients with loss_hook or update_hook",
                )
    return TrainInstructions(node_ids, first)


def _check_records(contents: Sequence[RecordDict], parameters: StateDict) -> None:
    """Reject any record but configs and the global parameters, since no client would get it."""
    records = {
        id(record): (key, record)
        for content in contents
        for key, record in content.items()
        if not isinstance(record, ConfigRecord)
    }
    for key, record in records.values():
        if not isinstance(record, ArrayRecord) or not _has_arrays(record, parameters):
            raise ConfigError(
                f"the record '{key}' of its messages is not the global model, which is all that "
                "clients receive",
                "change the model in aggregate_train",
            )


def _has_arrays(record: ArrayRecord, expected: StateDict) -> bool:
    return record.keys() == expected.keys() and all(
        np.array_equal(record[name].numpy(), array, equal_nan=True)
        for name, array in expected.items()
    )


def _find_changes(content: RecordDict, default_config: Mapping[str, float]) -> dict[str, object]:
    return {
        key: value
        for record in content.config_records.values()
        for key, value in record.items()
        if key != _ROUND_KEY and value != default_config.get(key)
    }


@contextmanager
def _seed_globals(*entropy: int) -> Iterator[None]:
    """Seed the global generators in the block. Flower samples clients with that of `random`."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _to_array_record(state: StateDict) -> ArrayRecord:
    return _ArrayRecord({name: Array(np.asarray(array)) for name, array in state.items()})
