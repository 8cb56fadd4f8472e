"""Choosing the model that `train`, a server or a simulation starts from.

Only building a network imports torch, so a server that starts from a file runs without it.
"""

# ruff: noqa: PLC0415 - the imports inside functions load torch or OpenCV

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from fedmask import weights
from fedmask.common.errors import ConfigError, ModelError, get_first_line
from fedmask.data.annotations import AnnotatedImage
from fedmask.models.config import ModelConfig, TimmClassifierConfig, resize_model_config
from fedmask.models.serialization import ModelFile
from fedmask.training.config import AugmentationConfig, TrainingJobConfig

if TYPE_CHECKING:
    from torch import nn

START_FROM_SCRATCH = "scratch"
"""The value of a federation's `start` setting that selects random weights."""


class ModelFamilyMismatchError(ConfigError):
    """The `start` file and the `model` setting are of different model families."""


def create_initial_network(
    config: TrainingJobConfig, images: Sequence[AnnotatedImage]
) -> "tuple[ModelConfig, nn.Module]":
    """Return the architecture and the network that `fedmask train` starts from.

    This is the `start` file, which has its own architecture, or else a new `config.model`.
    """
    if config.start:
        return _load_start_network(config.start, config)
    if config.start_size or config.prune or config.inherit:
        raise ConfigError(
            "inherit, start_size and prune need start=FILE", "configure a new model with model.*"
        )
    return _build_new_network(
        config.model, images, config.augment, seed=config.seed, pretrained=config.pretrained
    )


def create_initial_model(
    model_config: ModelConfig,
    *,
    start: str | None,
    start_size: int | None,
    seed: int,
    augment: AugmentationConfig,
    images: Sequence[AnnotatedImage] = (),
) -> ModelFile:
    """Return the model that a federation starts from.

    Args:
        model_config: The `model` setting.
        start: A model file, or `START_FROM_SCRATCH`. None selects the shipped classifier if it has
            the architecture `model_config`, and random weights otherwise.
        start_size: Replaces the input size of the loaded model.
        seed: For random weights.
        augment: With `images`, determines the anchors of a new detector that has none.
        images: The training images.
    """
    if model := _load_federated_start_model(start, model_config):
        return replace(model, config=resize_model_config(model.config, start_size))
    if start_size:
        raise ConfigError(
            "start_size needs a model to start from", "set the size of a new model with model.size"
        )
    from fedmask.models.state import get_state

    model_config, network = _build_new_network(model_config, images, augment, seed=seed)
    return ModelFile(model_config, get_state(network))


def _load_federated_start_model(start: str | None, model_config: ModelConfig) -> ModelFile | None:
    if start == START_FROM_SCRATCH:
        return None
    if not start:
        shipped = ModelFile.load(weights.CLASSIFIER)
        return shipped if shipped.config == model_config else None
    model = ModelFile.load(Path(start))
    _check_family(start, model.config, model_config)
    if isinstance(model.config, TimmClassifierConfig):
        raise ModelError(f"start={start}: a federation cannot train a timm classifier")
    return model


def _load_start_network(path: Path, config: TrainingJobConfig) -> "tuple[ModelConfig, nn.Module]":
    from fedmask.models.factory import load_network, restore_network
    from fedmask.models.inheritance import inherit_state
    from fedmask.models.pruning import prune_locator
    from fedmask.models.state import StateMismatchError, get_state

    model_config, network = load_network(path)
    _check_family(path, model_config, config.model)
    if config.inherit:
        state = inherit_state(model_config, get_state(network), config.model)
        model_config, network = config.model, restore_network(config.model, state)
    if config.prune:
        model_config, network = prune_locator(model_config, network, config.prune)
    model_config = resize_model_config(model_config, config.start_size)
    try:
        return model_config, restore_network(model_config, get_state(network))
    except (StateMismatchError, RuntimeError):
        raise ConfigError(
            f"start_size={config.start_size}: {path} supports only its own size", "omit start_size"
        ) from None


def _build_new_network(
    model_config: ModelConfig,
    images: Sequence[AnnotatedImage],
    augment: AugmentationConfig,
    *,
    seed: int,
    pretrained: bool = False,
) -> "tuple[ModelConfig, nn.Module]":
    from fedmask.models.factory import build_network
    from fedmask.training.anchors import fit_missing_anchors

    model_config = fit_missing_anchors(model_config, images, augment)
    try:
        return model_config, build_network(model_config, seed=seed, pretrained=pretrained)
    except (RuntimeError, OSError) as error:
        remedy = "try pretrained=false" if pretrained else None
        raise ModelError(f"cannot build the model ({get_first_line(error)})", remedy) from None


def _check_family(start: Path | str, start_config: ModelConfig, model_config: ModelConfig) -> None:
    """Reject a `start` of another family, for which the recipe of `model` would be unsuitable."""
    if start_config.family is not model_config.family:
        raise ModelFamilyMismatchError(
            f"start={start} is a {start_config.family}, but model is a {model_config.family}",
            f"set model= to a {start_config.family}",
        )
