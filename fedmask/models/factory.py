"""Building torch networks from configs, states and model files."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

from fedmask.common.arrays import StateDict
from fedmask.common.errors import ModelError
from fedmask.config.plugins import load_plugin_class
from fedmask.models.blocks import ImageNetNormalization
from fedmask.models.config import (
    ModelConfig,
    PluginClassifierConfig,
    SrnetConfig,
    TimmClassifierConfig,
)
from fedmask.models.detection_model import DetectionModel
from fedmask.models.serialization import ModelFile
from fedmask.models.srnet import Srnet
from fedmask.models.state import StateMismatchError, set_state
from fedmask.vision.labels import Label

_PROBE_BATCH_SIZE = 2


def build_network(config: ModelConfig, *, seed: int = 0, pretrained: bool = False) -> nn.Module:
    """Build a network in training mode, without changing torch's global random state.

    Args:
        config: The architecture.
        seed: The seed of the initial weights.
        pretrained: Whether timm components download their ImageNet weights.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return _BUILDERS[config.kind](config, pretrained=pretrained)


def restore_network(config: ModelConfig, state: StateDict) -> nn.Module:
    """Build a network in training mode with the weights `state`, or raise `StateMismatchError`."""
    network = build_network(config)
    set_state(network, state)
    return network


def load_network(path: Path) -> tuple[ModelConfig, nn.Module]:
    """Read a model file, and return its config and its network in evaluation mode."""
    model = ModelFile.load(path)
    try:
        return model.config, restore_network(model.config, model.state).eval()
    except (StateMismatchError, RuntimeError):  # timm raises RuntimeError for an unknown name.
        raise StateMismatchError(
            f"{path}: the weights do not match the architecture", "copy it again"
        ) from None


def _build_srnet(config: SrnetConfig, *, pretrained: bool) -> nn.Module:
    return Srnet(config)


def _build_timm_classifier(config: TimmClassifierConfig, *, pretrained: bool) -> nn.Module:
    import timm  # noqa: PLC0415 - takes seconds to import, and the shipped models do not use it

    # Transformers are built for one input size. Convolutional networks reject that option.
    has_fixed_size = timm.get_pretrained_cfg_value(config.name, "fixed_input_size")
    image_size = config.size if has_fixed_size else None
    body = timm.create_model(config.name, pretrained, num_classes=len(Label), img_size=image_size)
    return nn.Sequential(ImageNetNormalization(), body)


def _build_plugin_classifier(config: PluginClassifierConfig, *, pretrained: bool) -> nn.Module:
    """Instantiate the user's class, and check its output shape on a batch of zeros."""
    network_class = load_plugin_class(config.target)
    if not issubclass(network_class, nn.Module):
        raise ModelError(f"model {config.target}: not a module", "derive it from torch.nn.Module")
    try:
        network: nn.Module = network_class(**config.options)
        crops = torch.zeros(_PROBE_BATCH_SIZE, 3, config.size, config.size)
        output_shape = tuple(network.eval()(crops).shape)
    except (TypeError, RuntimeError) as error:
        raise ModelError(f"model {config.target}: {error}") from None
    if output_shape != (_PROBE_BATCH_SIZE, len(Label)):
        raise ModelError(
            f"model {config.target}: returned shape {output_shape} for {_PROBE_BATCH_SIZE} crops",
            f"return {len(Label)} logits for each",
        )
    return network.train()


# Each builder takes the config of its `kind`, and the keyword `pretrained`.
_BUILDERS: dict[str, Callable[..., nn.Module]] = {
    "drfl": DetectionModel,
    "detector": DetectionModel,
    "srnet": _build_srnet,
    "timm": _build_timm_classifier,
    "module": _build_plugin_classifier,
}
