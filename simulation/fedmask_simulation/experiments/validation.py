"""Checks on combinations of settings, which are made for all runs before the first one starts."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from fedmask import weights
from fedmask.common.errors import ConfigError, FedmaskError
from fedmask.common.schema import to_dict
from fedmask.config.plugins import load_plugin_function
from fedmask.data.annotations import AnnotatedImage
from fedmask.federation.messages import AggregationMode
from fedmask.models.config import SrnetConfig
from fedmask.models.devices import resolve_device
from fedmask.models.serialization import ModelFile
from fedmask.training.families import create_family_handler
from fedmask.training.initialization import START_FROM_SCRATCH
from fedmask.training.provenance import PARENT_MODEL_KEYS, describe_run
from fedmask_server.federation.initialization import create_starting_model, is_trained
from fedmask_server.federation.strategy import ServerStrategy
from fedmask_simulation.config import EngineKind, PartitionMethod, SimulationConfig
from fedmask_simulation.experiments.datasets import SimulationData
from fedmask_simulation.experiments.sweeps import Run, Sweep
from fedmask_simulation.federation.clients import MIN_SECURE_COHORT_SIZE
from fedmask_simulation.federation.partitioning import partition_faces

_CPU = torch.device("cpu")
_CLASSIFIER_ONLY_KEYS = (
    *("epsilon", "label_noise", "public", "start_size", "teacher", "workers"),
    *("loss_hook", "eval_train"),
)


class DataLeakageError(ConfigError):
    """An experiment would start from a model that may have been trained on its data."""


def validate_sweep(sweep: Sweep, images: Sequence[AnnotatedImage]) -> None:
    """Raise `ConfigError` unless the settings of every run of `sweep` are valid for `images`."""
    first_config = sweep.runs[0].config
    for run in sweep.runs:
        config = run.config
        if config.engine is not first_config.engine or config.ray != first_config.ray:
            raise ConfigError("engine and ray.* cannot be swept", "run a command for each value")
        with _name_arm(sweep, run):
            _check_strategy(config)
            if config.trains_adapter:
                _check_adapter_settings(config)
            _check_combinations(config)
            _check_hooks(config)
            if sweep.is_named_experiment:
                _check_data_leakage(config, images)


def validate_sweep_inputs(sweep: Sweep, data: SimulationData) -> None:
    """Raise the error with which a later run's start would fail: in its split or its models."""
    checked_keys = set()
    for run in sweep.runs[1:]:
        config = run.config
        split_key = (
            config.partition_method,
            config.client_count,
            config.dev_fraction,
            config.holdout_fraction,
            config.public_fraction,
        )
        model_key = (repr(config.model), config.start, config.start_size, config.teacher)
        with _name_arm(sweep, run):
            if split_key not in checked_keys:
                partition_faces(data.split(config).clients, config)
            if model_key not in checked_keys:
                model = create_starting_model(config, data.images)
                create_family_handler(model.config, _CPU, teacher_path=config.teacher)
        checked_keys |= {split_key, model_key}


@contextmanager
def _name_arm(sweep: Sweep, run: Run) -> Iterator[None]:
    """Add to an error in the block which of several arms it is in, and how to omit that arm."""
    try:
        yield
    except FedmaskError as error:
        arms = list(sweep.experiment.arms)
        other_arms = {other.arm for other in sweep.runs} - {run.arm}
        if not other_arms:
            raise
        numbers = ",".join(str(number) for number, arm in enumerate(arms, 1) if arm in other_arms)
        remedies = filter(None, [error.remedy, f"omit this arm with arms={numbers}"])
        raise type(error)(f"arm '{run.arm}': {error.cause}", ", or ".join(remedies)) from None


def _check_strategy(config: SimulationConfig) -> None:
    strategy = ServerStrategy(config.strategy, config.aggregation_mode)
    if config.target_accuracy is not None and not strategy.allows_evaluation:
        raise ConfigError("target needs an evaluation, but the strategy has fraction_evaluate=0")


def _check_hooks(config: SimulationConfig) -> None:
    for key, target in (("loss_hook", config.loss_hook), ("update_hook", config.update_hook)):
        if not target:
            continue
        load_plugin_function(target)
        if config.epsilon or config.trains_adapter:
            raise ConfigError(
                f"{key} cannot be combined with differential privacy",
                "omit epsilon and privacy.mode",
            )


def _check_adapter_settings(config: SimulationConfig) -> None:
    prefix = f"privacy.mode={config.privacy.mode}"
    if not isinstance(config.model, SrnetConfig):
        raise ConfigError(f"{prefix} trains only an SRNet classifier", "omit model, or the mode")
    for key, value in (("teacher", config.teacher), ("compile", config.compile)):
        if value:
            raise ConfigError(f"{key} has no effect with {prefix}", "omit it")
    if config.engine is not EngineKind.LOCAL:
        raise ConfigError(
            f"{prefix} keeps each client's ledger in this process, so it needs engine=local",
            "omit engine",
        )
    if not config.public_fraction and not is_trained(create_starting_model(config).state):
        raise ConfigError(
            f"{prefix} only adapts a trained model, but this run starts from random weights",
            "pass start=FILE or public=0.1, or omit start and model.* for the shipped classifier",
        )


def _check_combinations(config: SimulationConfig) -> None:
    if not config.trains_classifier:
        settings = to_dict(config)
        for key in _CLASSIFIER_ONLY_KEYS:
            if settings.get(key):
                raise ConfigError(f"{key} works only with a classifier", "omit it")
    resolve_device(config.device)
    is_source_split = config.partition_method is PartitionMethod.SOURCE
    client_count = config.participant_count or (None if is_source_split else config.client_count)
    is_masked = config.aggregation_mode is AggregationMode.MASKED
    if is_masked and client_count and client_count < MIN_SECURE_COHORT_SIZE:
        raise ConfigError(
            f"summation=masked needs {MIN_SECURE_COHORT_SIZE} clients in a round",
            "raise clients and participants, or set summation=clear",
        )
    is_searchable = isinstance(config.model, SrnetConfig) and config.start == START_FROM_SCRATCH
    if config.search_epochs and not is_searchable:
        raise ConfigError("search_epochs needs start=scratch, and a ResNet or SRNet")
    if config.target_accuracy is not None and not config.holdout_fraction:
        raise ConfigError("target needs faces to evaluate on", "set holdout above 0")
    if config.epsilon and config.start == START_FROM_SCRATCH and not config.public_fraction:
        raise ConfigError(
            "DP-SGD freezes batch normalization, so it needs a trained model",
            "set public=0.1, or start=FILE",
        )
    if config.epsilon and config.teacher:
        raise ConfigError("epsilon and teacher cannot be combined", "omit one")


def _check_data_leakage(config: SimulationConfig, images: Sequence[AnnotatedImage]) -> None:
    """Reject a start or teacher that descends from the shipped classifier or from `images`."""
    if config.start == START_FROM_SCRATCH and not config.teacher:
        return
    provenance = to_dict(describe_run(images, config, resolve_device(config.device)))
    shipped_provenance = ModelFile.load(weights.CLASSIFIER).provenance
    has_leaking_ancestor = any(
        ancestor == shipped_provenance or ancestor.get("data") == provenance["data"]
        for ancestor in _iterate_ancestors(provenance)
    )
    if config.start is None or has_leaking_ancestor:
        raise DataLeakageError(
            "an experiment must not start from the shipped classifier, or from weights that were "
            "trained on its data",
            "use start=scratch, or public=0.1",
        )


def _iterate_ancestors(provenance: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """Yield the provenance of a model's start and teacher, recursively."""
    settings = provenance.get("settings", {})
    for key in PARENT_MODEL_KEYS:
        parent = settings.get(key)
        if isinstance(parent, dict):
            yield parent
            yield from _iterate_ancestors(parent)
