"""`simulate()`: the job of `fedmask simulate`, for scripts and notebooks."""

import copy
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from flwr.serverapp.strategy import FedAvg
from torch import nn

from fedmask.cli.datasets import load_images, load_training_images
from fedmask.common.errors import ConfigError
from fedmask.common.issues import IssueCollector, UnusableDataError, log_issue
from fedmask.config.loader import MAX_SWEEP_SIZE
from fedmask.config.plugins import get_plugin_directory, use_plugin_directory, use_plugin_objects
from fedmask.federation.messages import AggregationMode
from fedmask.models.config import PluginClassifierConfig
from fedmask_simulation.config import EngineKind, SimulationConfig
from fedmask_simulation.deployment.config import is_deployment_experiment
from fedmask_simulation.experiments.records import RoundMetrics
from fedmask_simulation.experiments.runs import MODEL_FILENAME
from fedmask_simulation.experiments.sweeps import Run, plan_sweep
from fedmask_simulation.federation.hooks import LossHook, UpdateHook
from fedmask_simulation.job import SweepOutcome, run_simulation_job
from fedmask_simulation.reporting.report import PAGE_FILENAME
from fedmask_simulation.reporting.tables import build_round_rows
from fedmask_simulation.results import RoundResult, SimulatedRun, SimulationResult

type PathArgument = str | os.PathLike[str]

_DEFAULT_PARENT_DIRECTORY = Path("fedmask-runs")


def simulate(
    data: PathArgument | Sequence[PathArgument],
    *overrides: str,
    out: PathArgument | None = None,
    val: PathArgument | None = None,
    class_map: Mapping[str, str] | None = None,
    config_dir: PathArgument | None = None,
    model: str | Sequence[str] | type[nn.Module] | None = None,
    strategy: str | Sequence[str] | FedAvg | None = None,
    loss_hook: str | LossHook | None = None,
    update_hook: str | UpdateHook | None = None,
    on_round: Callable[[RoundResult], None] | None = None,
    **settings: object,
) -> SimulationResult:
    """Simulate a federation, a sweep or an experiment, and write the files of `fedmask simulate`.

    Args:
        data: One or more directories of labeled images.
        overrides: Settings as on the command line, such as `"model.size=32"`.
        out: The output directory; by default a new one in `fedmask-runs/`.
        val: Labeled images that are only evaluated on.
        class_map: The label of each of the data's own class names, as with `--map`.
        config_dir: A directory of plugins, as with `--config-dir`.
        model: A name, or a class whose instances map (n, 3, size, size) crops to (n, 3) logits.
        strategy: A name, or a Flower strategy. An instance gets a reply from each client, unless
            `summation` is `masked`. In a sweep, each run uses a copy of it.
        loss_hook: A client's loss, in place of cross entropy.
        update_hook: Transforms a client's delta before it is sent.
        on_round: Called after each round that is executed.
        settings: More settings. A list or a range sweeps one, as in `seed=range(3)`.

    Raises:
        FedmaskError: The settings or the data are invalid, or every run has failed.
    """
    objects = _CallerObjects()
    plugins = {
        "model": model,
        "strategy": strategy,
        "loss_hook": loss_hook,
        "update_hook": update_hook,
    }
    all_overrides = _format_settings(overrides, settings | objects.take_objects(plugins))
    roots = [data] if isinstance(data, str | os.PathLike) else data
    map_arguments = [f"{name}={label}" for name, label in (class_map or {}).items()]

    def report_round(_: Run, metrics: RoundMetrics) -> None:
        if on_round:
            on_round(RoundResult.from_metrics(metrics))

    issues = IssueCollector(log_issue)
    with use_plugin_directory(Path(config_dir) if config_dir else None):
        sweep = plan_sweep(all_overrides, objects.adjust_config)
        try:
            images = load_training_images([Path(root) for root in roots], map_arguments, issues)
            validation_images = load_images(Path(val), map_arguments, issues) if val else []
        except UnusableDataError as error:
            issues.extend(error.issues)
            raise
        output_directory = Path(out) if out else _create_output_directory()
        loadable_objects = objects.get_loadable_objects(copy_strategy=len(sweep.runs) > 1)
        with use_plugin_objects(loadable_objects):
            outcome = run_simulation_job(
                sweep, images, validation_images, output_directory, issues, on_round=report_round
            )
        return _create_result(outcome, issues, loadable_objects)


@dataclass
class _CallerObjects:
    """The arguments that are objects and not names, by parameter. Each gets a plugin's target."""

    _objects: dict[str, Any] = field(default_factory=dict)

    def take_objects(self, arguments: Mapping[str, object]) -> dict[str, object]:
        """Keep the objects among `arguments`, and return the names."""
        given = {key: value for key, value in arguments.items() if value is not None}
        names = {
            key: value for key, value in given.items() if isinstance(value, str | list | tuple)
        }
        self._objects = {key: value for key, value in given.items() if key not in names}
        for key, value in self._objects.items():
            is_valid, expected = callable(value), "a function"
            if key == "model":
                is_valid = isinstance(value, type) and issubclass(value, nn.Module)
                expected = "a subclass of torch.nn.Module, from which each client builds its own"
            elif key == "strategy":
                is_valid, expected = isinstance(value, FedAvg), "an instance of a FedAvg"
            if not is_valid:
                raise ConfigError(f"{key} is a {type(value).__name__}", f"pass {expected}")
        return dict(names)

    def adjust_config(self, config: SimulationConfig) -> SimulationConfig:
        """Make `config` name the objects."""
        changes: dict[str, Any] = {key: self._get_target(key) for key in self._objects}
        if changes and config.engine is not EngineKind.LOCAL:
            raise ConfigError(
                f"engine={config.engine} cannot receive the object given as {next(iter(changes))}",
                "put it in a file of config_dir and pass its name, or omit engine",
            )
        if target := changes.get("strategy"):
            if config.trains_adapter:
                raise ConfigError("strategy has no effect with privacy.mode=dp_adapter", "omit it")
            is_clear = config.aggregation_mode is AggregationMode.CLEAR
            changes["strategy"] = {"target": target, "single_deltas": is_clear}
        if target := changes.get("model"):
            changes["model"] = PluginClassifierConfig(
                kind="module", size=config.model.size, target=target, options={}
            )
        return replace(config, **changes)

    def get_loadable_objects(self, *, copy_strategy: bool) -> dict[str, Any]:
        """Return the objects by target, with a function in place of the strategy's class."""
        objects = dict(self._objects)
        if strategy := objects.get("strategy"):
            objects["strategy"] = lambda: copy.deepcopy(strategy) if copy_strategy else strategy
        return {self._get_target(key): value for key, value in objects.items()}

    def _get_target(self, key: str) -> str:
        value = self._objects[key]
        name = re.sub(r"\W", "", getattr(value, "__name__", type(value).__name__))
        return f"python_{key}.{name}"


def _format_settings(overrides: Sequence[str], settings: Mapping[str, object]) -> list[str]:
    for override in overrides:
        if not isinstance(override, str) or "=" not in override:
            raise ConfigError(
                f"{override!r} is not a key=value setting", "pass a directory as out= or val="
            )
    all_overrides = [*overrides, *(f"{key}={_format_value(settings[key])}" for key in settings)]
    if is_deployment_experiment(all_overrides):
        raise ConfigError("experiment=deployment has other results", "run it as a command")
    return all_overrides


def _format_value(value: object) -> str:
    if isinstance(value, Iterable) and not isinstance(value, str | Mapping):
        return ",".join(map(_format_value, islice(value, MAX_SWEEP_SIZE + 1)))
    if value is None:
        return "null"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _create_output_directory() -> Path:
    _DEFAULT_PARENT_DIRECTORY.mkdir(exist_ok=True)
    prefix = time.strftime("%Y%m%d-%H%M%S-")
    return Path(tempfile.mkdtemp(prefix=prefix, dir=_DEFAULT_PARENT_DIRECTORY))


def _create_result(
    outcome: SweepOutcome, issues: IssueCollector, plugin_objects: Mapping[str, Any]
) -> SimulationResult:
    runs = [
        SimulatedRun(
            arm=run.arm,
            swept_values=run.swept_values,
            config=run.config,
            rounds=[RoundResult.from_metrics(metrics) for metrics in record.history],
            class_counts=record.class_counts,
            model_path=directory / MODEL_FILENAME,
            plugin_directory=get_plugin_directory(),
            plugin_objects=plugin_objects,
        )
        for (run, record), directory in zip(outcome.results, outcome.run_directories, strict=True)
    ]
    return SimulationResult(
        runs=runs,
        failures=outcome.failures,
        summary=outcome.summary_rows,
        round_rows=build_round_rows(outcome.results),
        issues=list(issues),
        output_directory=outcome.output_directory,
        report_path=outcome.output_directory / PAGE_FILENAME,
    )
