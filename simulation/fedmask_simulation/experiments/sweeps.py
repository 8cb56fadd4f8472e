"""Expanding overrides, an experiment file and Hydra's multirun syntax into a list of runs."""

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Annotated

import yaml
from pydantic import Field

from fedmask.common.errors import ConfigError, join_lines
from fedmask.common.schema import parse_as, schema, to_dict
from fedmask.config.loader import MAX_SWEEP_SIZE, expand_sweep, find_option, load_config
from fedmask.config.overrides import format_overrides, parse_overrides
from fedmask.federation.messages import AggregationMode
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.training.config import TrainingJobConfig
from fedmask_client.config import SiteConfig
from fedmask_simulation.config import PartitionMethod, SimulationConfig

_RECIPE_OVERRIDE_PREFIXES = ("model=", "augment.", "batch_size=")

type ConfigAdjuster = Callable[[SimulationConfig], SimulationConfig]


@schema
class Experiment:
    """A file in `conf/experiment/`: overrides for all arms, and each arm's own by its name."""

    title: str
    description: Annotated[str, Field(alias="about")]
    overrides: Annotated[list[str], Field(alias="settings")]
    arms: Annotated[dict[str, list[str]], Field(min_length=1)]


@dataclass(frozen=True)
class Run:
    """One simulated federation. `swept_values` has what its arm sweeps, except the seed."""

    arm: str
    swept_values: dict[str, str]
    config: SimulationConfig

    @property
    def variant(self) -> str:
        """The swept values as overrides, which tell the runs of one arm and seed apart."""
        return " ".join(format_overrides(self.swept_values))

    @property
    def label(self) -> str:
        """The arm, the variant and the seed, for the log and the name of the run's directory."""
        return " ".join(filter(None, [self.arm, self.variant, f"seed={self.config.seed}"]))

    @property
    def curve_name(self) -> str:
        """The arm and the variant, which the runs of all seeds have in common."""
        return ": ".join(filter(None, [self.arm, self.variant]))


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """The runs of one command.

    Attributes:
        experiment: The named experiment, or else one with a single arm and no overrides.
        overrides: The command's overrides, as given.
        runs: The runs in order of their seed. Some may have equal configs.
        is_named_experiment: Whether the command has `experiment=NAME`.
    """

    experiment: Experiment
    overrides: list[str]
    runs: list[Run]
    is_named_experiment: bool

    @property
    def is_single_run(self) -> bool:
        """Whether the run's files go directly into the output directory, and not below `runs/`."""
        return len(self.runs) == 1 and not self.is_named_experiment


_DEFAULT_EXPERIMENT = Experiment(
    title="Federated training", description="", overrides=[], arms={"Federated": []}
)


def plan_sweep(overrides: Sequence[str], adjust: ConfigAdjuster = lambda config: config) -> Sweep:
    """List a command's runs. `overrides` take precedence over those of the experiment.

    `adjust` applies the settings that overrides cannot express to each run's config.
    """
    user_values = parse_overrides(overrides)
    experiment_name = user_values.pop("experiment", None)
    experiment = _read_experiment(experiment_name) if experiment_name else _DEFAULT_EXPERIMENT
    runs: list[Run] = []
    for arm in _select_arms(list(experiment.arms), user_values.pop("arms", None)):
        arm_values = parse_overrides(experiment.arms[arm])
        values = parse_overrides(experiment.overrides) | arm_values | user_values
        # An arm's name no longer describes it if the user has replaced its own settings.
        replaced_keys = {key for key in arm_values if values[key] != arm_values[key]} - {"rounds"}
        runs += _expand_arm(
            arm, values, replaced_keys, adjust, max_run_count=MAX_SWEEP_SIZE - len(runs)
        )
    _check_ignored_keys(user_values, runs)
    runs.sort(key=lambda run: run.config.seed)  # An interrupted sweep then has complete seeds.
    return Sweep(
        experiment=experiment,
        overrides=list(overrides),
        runs=runs,
        is_named_experiment=bool(experiment_name),
    )


def _select_arms(names: list[str], numbers: str | None) -> list[str]:
    """Return the arms that `arms=1,3` selects, or all of them."""
    if numbers is None:
        return names
    names_by_number = {str(number): name for number, name in enumerate(names, 1)}
    selected = dict.fromkeys(expand_sweep("arms", numbers))
    if not selected.keys() <= names_by_number.keys():
        choices = ", ".join(f"{number} ({name})" for number, name in names_by_number.items())
        raise ConfigError(f"arms={numbers}: no such arm", f"choose from {choices}")
    return [names_by_number[number] for number in selected]


def _check_ignored_keys(keys: Iterable[str], runs: Sequence[Run]) -> None:
    """Reject a setting that has no effect in the privacy mode of any run."""
    for key in keys:
        if all(run.config.list_ignored_keys([key]) for run in runs):
            mode = runs[0].config.privacy.mode
            (other_mode,) = set(PrivacyMode) - {mode}
            raise ConfigError(
                f"{key} has no effect with privacy.mode={mode}",
                f"omit it, or set privacy.mode={other_mode}",
            )


def _read_experiment(name: str) -> Experiment:
    file = find_option("experiment", name)
    try:
        return parse_as(Experiment, yaml.safe_load(file.read_bytes()), file)
    except yaml.YAMLError as error:
        raise ConfigError(f"{file}: {join_lines(error)}") from None


def _expand_arm(
    arm: str,
    values: Mapping[str, str],
    shown_keys: Container[str],
    adjust: ConfigAdjuster,
    *,
    max_run_count: int,
) -> list[Run]:
    """Create a run for each combination of `values`, which may have multirun syntax.

    A run's variant has the swept keys and `shown_keys`.
    """
    choices = {key: expand_sweep(key, text) for key, text in values.items()}
    if math.prod(map(len, choices.values())) > max_run_count:
        raise ConfigError(f"the sweep has over {MAX_SWEEP_SIZE:,} runs", "split it")
    swept_keys = [
        key for key in choices if (len(choices[key]) > 1 or key in shown_keys) and key != "seed"
    ]
    runs = []
    for combination in product(*choices.values()):
        run_values = dict(zip(choices, combination, strict=True))
        config = _canonicalize_config(adjust(_load_run_config(format_overrides(run_values))))
        runs.append(Run(arm, {key: run_values[key] for key in swept_keys}, config))
    return runs


def _load_run_config(overrides: Sequence[str]) -> SimulationConfig:
    """Load a run's config. A detection model takes `augment` and `batch_size` from its recipe."""
    config = load_config(SimulationConfig, "simulate", overrides)
    if config.trains_adapter:
        defaults = _list_adapter_defaults(config)
        return load_config(SimulationConfig, "simulate", [*defaults, *overrides])
    if config.trains_classifier:
        return config
    recipe_overrides = [text for text in overrides if text.startswith(_RECIPE_OVERRIDE_PREFIXES)]
    recipe = load_config(TrainingJobConfig, "train", recipe_overrides)
    recipe_values = {"augment": recipe.augment, "batch_size": recipe.batch_size}
    return parse_as(SimulationConfig, to_dict(config) | recipe_values, "settings")


def _list_adapter_defaults(config: SimulationConfig) -> list[str]:
    """Return overrides for a deployment's start, gates and budget, and for spending all of it."""
    privacy = load_config(SiteConfig, "client").privacy
    return [
        "start=null",
        "gates=true",
        f"epsilon={privacy.budget}",
        f"rounds={math.ceil(privacy.steps / config.steps)}",
    ]


def _canonicalize_config(config: SimulationConfig) -> SimulationConfig:
    """Map configs that give the same result to one config, so that it runs only once."""
    if config.partition_method is PartitionMethod.CENTRAL:
        return _create_central_config(config)
    if config.participant_count is None:
        return replace(config, resample_participants=False)
    if config.partition_method is PartitionMethod.SOURCE:
        return config  # The data determines the number of clients.
    if config.participant_count > config.client_count:
        raise ConfigError(
            f"participants={config.participant_count}: more than clients={config.client_count}",
            "lower it",
        )
    if config.participant_count == config.client_count:
        return replace(config, participant_count=None, resample_participants=False)
    return config


def _create_central_config(config: SimulationConfig) -> SimulationConfig:
    """Make the federation equivalent to centralized training, by a single client."""
    fedavg = load_config(SimulationConfig, "simulate", ["strategy=fedavg"]).strategy
    return replace(
        config,
        client_count=1,
        participant_count=None,
        resample_participants=False,
        dropout_probability=0,
        max_examples=None,
        aggregation_mode=AggregationMode.CLEAR,
        strategy=fedavg,
        keep_optimizer_state=True,
    )
