"""The model that a federation starts from."""

from collections.abc import Sequence

from fedmask.common.arrays import StateDict
from fedmask.data.annotations import AnnotatedImage
from fedmask.models.serialization import ModelFile
from fedmask.training.initialization import create_initial_model
from fedmask_server.config import RoundConfig


def create_starting_model(config: RoundConfig, images: Sequence[AnnotatedImage] = ()) -> ModelFile:
    """Load or build the model that `config` selects. Only building one imports torch.

    A new detector's anchors are fitted to `images`.
    """
    return create_initial_model(
        config.model,
        start=config.start,
        start_size=config.start_size,
        seed=config.seed,
        augment=config.augment,
        images=images,
    )


def is_trained(weights: StateDict) -> bool:
    """Return whether a network has seen data. A new one's running means are all 0."""
    return any(array.any() for name, array in weights.items() if name.endswith("running_mean"))
