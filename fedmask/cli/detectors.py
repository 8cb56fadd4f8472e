"""Creating the `MaskDetector` that a command's `--model` options and settings describe."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from fedmask.inference.detector import MaskDetector

# Commands process one image on each core, which is faster than several threads for each image.
_DEFAULT_THREAD_COUNT = 1


def create_detector(
    model_paths: Sequence[Path] | None, overrides: Sequence[str] | None, *, default_min_score: float
) -> "MaskDetector":
    """Load the shipped models or `model_paths`, with the `key=value` settings in `overrides`."""
    settings = load_settings("detector", overrides)
    return create_configured_detector(model_paths, settings, default_min_score=default_min_score)


def load_settings(
    config_name: Literal["detector", "detect"], overrides: Sequence[str] | None
) -> dict[str, Any]:
    """Validate `overrides`, and return the settings of `conf/{config_name}.yaml` that are set."""
    if not overrides:  # Importing Hydra would add a third to the time for one image.
        return {}
    from fedmask.config.loader import load_config
    from fedmask.inference.config import DetectCommandConfig, DetectConfig

    config_class = DetectCommandConfig if config_name == "detect" else DetectConfig
    config = load_config(config_class, config_name, overrides)
    return {key: value for key, value in asdict(config).items() if value is not None}


def create_configured_detector(
    model_paths: Sequence[Path] | None, settings: dict[str, Any], *, default_min_score: float
) -> "MaskDetector":
    """Load the shipped models or `model_paths`, with the `MaskDetector` arguments `settings`."""
    from fedmask.inference.detector import MaskDetector

    defaults: dict[str, Any] = {"threads": _DEFAULT_THREAD_COUNT, "min_score": default_min_score}
    return MaskDetector(model=model_paths or [], **(defaults | settings))
