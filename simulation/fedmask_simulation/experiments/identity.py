"""The digests by which a finished or interrupted run is recognized.

They are stored in users' output directories, so a change to their inputs makes all runs repeat.
"""

import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pydantic_core

from fedmask.common.hashing import compute_sha256
from fedmask.common.schema import to_dict
from fedmask.config.plugins import get_plugin_directory, get_plugin_objects
from fedmask.data.face_crops import FaceCrops
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.training.checkpoint import compute_run_identity
from fedmask.training.provenance import RunProvenance
from fedmask_simulation.config import SimulationConfig

_EXECUTION_KEYS = ("engine", "ray", "workers", "device", "compile")
_DEPLOYMENT_KEYS = ("privacy", "steps", "gates")
_DIRECTORY_DIGEST_LENGTH = 8
_MAX_DIRECTORY_LABEL_LENGTH = 80
# The config digest serializes these keys first, and then the others in the order of their fields.
_LEADING_KEYS = (
    "model",
    "start",
    "start_size",
    "seed",
    "rounds",
    "target",
    "epochs",
    "batch_size",
    "lr",
    "decay",
    "weight_decay",
    "augment",
    "optimizer",
)


def compute_result_identity(provenance: RunProvenance, validation_faces: FaceCrops | None) -> str:
    """Digest all that determines a run's result: its data, its settings and the plugins' code."""
    settings = {
        key: value
        for key, value in _omit_unused_keys(provenance.settings).items()
        if key not in _EXECUTION_KEYS
    }
    validation_digest = None
    if validation_faces is not None:
        validation_digest = compute_sha256(validation_faces.label.tobytes())
    plugin_directory = get_plugin_directory()
    plugin_paths = sorted(plugin_directory.glob("*.py")) if plugin_directory else []
    plugin_digests = [compute_sha256(path.read_bytes()) for path in plugin_paths]
    if get_plugin_objects():
        # No digest covers what a Python caller's objects refer to, so their runs are never reused.
        plugin_digests.append(secrets.token_hex())
    return compute_run_identity(
        to_dict(provenance.data), settings, validation_digest, plugin_digests
    )


def compute_config_digest(config: SimulationConfig) -> str:
    """Return the SHA-256 digest of all of a run's settings."""
    ordered_settings = dict.fromkeys(_LEADING_KEYS) | _omit_unused_keys(to_dict(config))
    return compute_sha256(pydantic_core.to_json(ordered_settings))


def resolve_run_directory(runs_directory: Path, label: str, config: SimulationConfig) -> Path:
    """Return the directory that a sweep has created for `config`, or a new one named by `label`."""
    digest = compute_config_digest(config)[:_DIRECTORY_DIGEST_LENGTH]
    safe_label = re.sub(r"[^\w.=]+", "-", label.lower())[:_MAX_DIRECTORY_LABEL_LENGTH]
    return next(runs_directory.glob(f"*-{digest}"), runs_directory / f"{safe_label}-{digest}")


def _omit_unused_keys(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the keys that the paper's algorithm does not have, if the run uses that."""
    is_paper = settings["privacy"]["mode"] == PrivacyMode.FULL_MODEL and not settings["gates"]
    unused_keys = _DEPLOYMENT_KEYS if is_paper else ()
    return {key: value for key, value in settings.items() if key not in unused_keys}
