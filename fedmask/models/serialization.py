"""Model files: safetensors, with the architecture and the provenance in the metadata."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from fedmask.common.arrays import StateDict
from fedmask.common.errors import ModelError
from fedmask.common.filesystem import write_atomic
from fedmask.common.hashing import compute_sha256
from fedmask.common.schema import SchemaError, parse_as, schema, to_json
from fedmask.models.config import ModelConfig

FORMAT_VERSION = 1


@schema
class _JsonMetadata:
    """The metadata entries that hold JSON, under their stored keys."""

    architecture: ModelConfig
    training: dict[str, Any]


@dataclass(frozen=True)
class ModelFile:
    """The content of a `.safetensors` model file.

    Attributes:
        config: The architecture.
        state: The floating-point parameters and buffers.
        provenance: Free-form JSON on the training data, settings and results.
    """

    config: ModelConfig
    state: StateDict
    provenance: dict[str, Any] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        """Write the file atomically."""
        write_atomic(path, self.serialize())

    def serialize(self) -> bytes:
        """Return the content of the file."""
        metadata = {
            "format_version": str(FORMAT_VERSION),
            "architecture": to_json(self.config),
            "input_size": str(self.config.size),
            "training": json.dumps(self.provenance),
        }
        return serialize_state(self.state, metadata)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read and validate a model file. The keys of `state` are sorted.

        Raises:
            ModelError: The file is missing, damaged, in a newer format or has non-finite weights.
        """
        if not path.is_file():
            raise ModelError(f"{path}: no such model file")
        try:
            with safe_open(path, "numpy") as file:
                entries = file.metadata() or {}
                version = int(entries["format_version"])
                if version > FORMAT_VERSION:
                    raise ModelError(f"{path}: model format {version} is newer", "upgrade fedmask")
                fields = {key: json.loads(entries[key]) for key in ("architecture", "training")}
                state = {name: file.get_tensor(name) for name in sorted(file.keys())}
        except (SafetensorError, KeyError, ValueError, TypeError):
            raise ModelError(f"{path}: not a fedmask model, or damaged", "copy it again") from None
        if not is_state_finite(state):
            raise ModelError(f"{path}: has weights that are not finite", "copy it again")
        try:
            metadata = parse_as(_JsonMetadata, fields, path)
        except SchemaError as error:
            raise ModelError(error.cause) from None
        return cls(metadata.architecture, state, metadata.training)


def serialize_state(state: StateDict, metadata: dict[str, str] | None = None) -> bytes:
    """Encode `state` as safetensors."""
    # safetensors ignores strides, so it would permute the values of channels-last weights.
    return save({name: np.asarray(array, order="C") for name, array in state.items()}, metadata)


def compute_state_digest(state: StateDict) -> str:
    """Return the SHA-256 digest of the tensors in `state`, which no metadata affects."""
    return compute_sha256(serialize_state(state))


def select_prefixed(state: StateDict, prefix: str) -> StateDict:
    """Return the arrays whose names start with `{prefix}/`, with that part removed."""
    start = f"{prefix}/"
    return {
        name.removeprefix(start): array for name, array in state.items() if name.startswith(start)
    }


def is_state_finite(state: StateDict) -> bool:
    """Return whether `state` has no NaN or infinite value."""
    return all(np.isfinite(array).all() for array in state.values())
