"""Planning a round, and applying its deltas, with the configured Flower strategy."""

from collections.abc import Mapping, Sequence
from pkgutil import resolve_name
from typing import Any, NamedTuple

from pydantic import NonNegativeFloat

from fedmask.common.arrays import StateDict
from fedmask.common.errors import ConfigError
from fedmask.common.schema import parse_as, schema, to_dict
from fedmask.config.plugins import load_plugin_class
from fedmask.federation.messages import AggregationMode
from fedmask.federation.quantization import is_running_statistic
from fedmask.flower.strategies import ClientResult, StrategyAdapter
from fedmask_server.config import RoundConfig
from fedmask_server.federation.state import ServerState

_BUILTIN_PREFIXES = ("flwr.serverapp.strategy.", "fedmask_server.strategy.")
_PROXIMAL_KEY = "proximal_mu"
_KEY_SYNONYMS = {"learning_rate": "lr", "local_epochs": "epochs"}


@schema
class _ProximalTerm:
    proximal_mu: NonNegativeFloat


class RoundPlan(NamedTuple):
    """The clients that train in a round, and their settings."""

    client_names: list[str]
    config: RoundConfig
    proximal_mu: float


class ClientUpdate(NamedTuple):
    """The delta of one client, or the mean of all. `loss` is None outside simulations."""

    node_id: int
    delta: StateDict
    example_count: int
    loss: float | None = None


class ModelStep(NamedTuple):
    """The model's weights after a round, and the strategy's state for the next round."""

    weights: StateDict
    strategy_state: StateDict


class ServerStrategy:
    """The strategy that the `strategy.*` settings describe.

    Attributes:
        target: The name of its class.
        is_builtin: False for a plugin, whose own attributes are not in the strategy state.
        needs_individual_updates: Whether it needs each client's delta, and not just their mean.
        allows_evaluation: Whether the clients may evaluate the models.
        proximal_mu: The default coefficient of the proximal term that clients add to their loss.

    Raises:
        ConfigError: The settings are invalid, or the strategy cannot run in `aggregation_mode`.
    """

    def __init__(
        self, settings: Mapping[str, Any], aggregation_mode: AggregationMode, seed: int = 0
    ) -> None:
        arguments = dict(settings)
        self.target = str(arguments.pop("target"))
        declares_individual_updates = bool(arguments.pop("single_deltas"))
        self.is_builtin = self.target.startswith(_BUILTIN_PREFIXES)
        load_class = resolve_name if self.is_builtin else load_plugin_class
        try:
            strategy = load_class(self.target)(**arguments)
        except (AttributeError, TypeError, ValueError) as error:
            raise ConfigError(f"strategy {self.target}: {error}") from None
        self._adapter = StrategyAdapter(strategy, self.target, seed)
        self.allows_evaluation = self._adapter.allows_evaluation
        self.proximal_mu = self._adapter.proximal_mu
        self.needs_individual_updates = (
            declares_individual_updates or self._adapter.needs_individual_updates
        )
        if self.needs_individual_updates and aggregation_mode == AggregationMode.MASKED:
            raise ConfigError(
                f"strategy {self.target} needs each site's own delta, which summation=masked hides",
                "simulate it with summation=clear, or choose another strategy",
            )

    def configure_round(
        self, config: RoundConfig, state: ServerState, node_ids: Mapping[str, int]
    ) -> RoundPlan:
        """Let the strategy select among `node_ids`, which are by name, and change `config`.

        `config` has the round's own learning rate. This call must precede `apply_update`.
        """
        settings = to_dict(config)
        instructions = self._adapter.configure_round(
            state.completed_rounds + 1,
            _select_parameters(state.candidate),
            state.strategy_state,
            {node_id: name for name, node_id in node_ids.items()},
            {key: settings[key] for key in config.strategy_keys},
        )
        changes = {_normalize_key(key): value for key, value in instructions.changes.items()}
        supported_keys = [*config.strategy_keys, _PROXIMAL_KEY]
        for key in instructions.changes:
            if _normalize_key(key) not in supported_keys:
                raise ConfigError(
                    f"strategy {self.target}: config['{key}'] would have no effect",
                    f"set only {', '.join(supported_keys)}",
                )
        source = f"strategy {self.target}: config"
        proximal_term = {_PROXIMAL_KEY: changes.pop(_PROXIMAL_KEY, self.proximal_mu)}
        proximal_mu = parse_as(_ProximalTerm, proximal_term, source).proximal_mu
        if changes:
            config = parse_as(type(config), settings | changes, source)
        names = [name for name, node_id in node_ids.items() if node_id in instructions.node_ids]
        return RoundPlan(names, config, proximal_mu)

    def apply_update(
        self,
        round_number: int,
        weights: StateDict,
        mean_update: ClientUpdate,
        individual_updates: Sequence[ClientUpdate] = (),
    ) -> ModelStep:
        """Step from `weights`, by `individual_updates` if there are any, or else by `mean_update`.

        Running statistics bypass the strategy, because momentum could make a variance negative.
        """
        statistics = _update_statistics(weights, mean_update.delta)
        parameters = _select_parameters(weights)
        client_results = [
            ClientResult(
                node_id=update.node_id,
                parameters={name: array + update.delta[name] for name, array in parameters.items()},
                example_count=update.example_count,
                loss=update.loss,
            )
            for update in individual_updates or [mean_update]
        ]
        result = self._adapter.aggregate_results(round_number, parameters, client_results)
        return ModelStep(statistics | result.parameters, result.strategy_state)


def _normalize_key(key: str) -> str:
    """Map the spellings in Flower's examples, such as `local-epochs`, to fedmask's settings."""
    key = key.replace("-", "_")
    return _KEY_SYNONYMS.get(key, key)


def _select_parameters(weights: StateDict) -> StateDict:
    return {name: weights[name] for name in sorted(weights) if not is_running_statistic(name)}


def _update_statistics(weights: StateDict, mean_delta: StateDict) -> StateDict:
    statistics: StateDict = {}
    for name in filter(is_running_statistic, weights):
        statistics[name] = weights[name] + mean_delta[name]
        if name.endswith("running_var"):
            # Quantization can push the zero variance of an inactive channel below 0.
            statistics[name] = statistics[name].clip(0)
    return statistics
