"""Checkpoints, from which an interrupted `train`, `search` or `simulate` run resumes."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import override

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from fedmask.common.arrays import StateDict
from fedmask.common.errors import StorageError
from fedmask.common.filesystem import write_atomic
from fedmask.common.hashing import compute_sha256
from fedmask.models.serialization import ModelFile, serialize_state

CHECKPOINT_FILENAME = "checkpoint.safetensors"


class ResultExistsError(StorageError):
    """The output directory already holds the result of a finished run."""


class CheckpointMismatchError(StorageError):
    """The output directory holds the checkpoint of a run with other data or settings."""


def prepare_result_path(path: Path) -> None:
    """Create the parent directory of `path`, or raise `ResultExistsError` if `path` exists."""
    if path.exists():
        raise ResultExistsError(f"{path} already exists", "choose another --out, or remove it")
    path.parent.mkdir(parents=True, exist_ok=True)


def compute_run_identity(*inputs: object) -> str:
    """Return the SHA-256 digest of the JSON values that determine a run's result.

    The order of `inputs` matters; the order of the keys within them does not.
    """
    return compute_sha256(json.dumps(inputs, sort_keys=True).encode())


class Checkpointer[T](ABC):
    """Manages the checkpoint of one run. A subclass defines how the content `T` is stored.

    Args:
        output_directory: The run's directory.
        identity: From `compute_run_identity`. Only a checkpoint with this identity is resumed.
        interval_seconds: The time after which the next checkpoint is due.
    """

    def __init__(self, output_directory: Path, identity: str, *, interval_seconds: float) -> None:
        self.path = output_directory / CHECKPOINT_FILENAME
        self.identity = identity
        self._interval_seconds = interval_seconds
        self._last_save_time = time.monotonic()

    @property
    def is_due(self) -> bool:
        """Whether `interval_seconds` have passed since the last `save`, or since construction."""
        return time.monotonic() - self._last_save_time > self._interval_seconds

    def load(self) -> T | None:
        """Return the saved content, or None if there is no checkpoint.

        Raises:
            CheckpointMismatchError: The checkpoint has another identity.
        """
        if not self.path.exists():
            return None
        content, identity = self._read()
        if identity != self.identity:
            raise CheckpointMismatchError(
                f"{self.path} is from other data or settings",
                "repeat that command to resume it, or choose another --out",
            )
        return content

    def save(self, content: T) -> None:
        """Replace the checkpoint atomically, and restart the interval."""
        self._write(content)
        self._last_save_time = time.monotonic()

    def finish_run(self, result_path: Path, result: Mapping[str, object]) -> None:
        """Write the run's `result` as JSON, and then delete the checkpoint."""
        write_atomic(result_path, json.dumps(result, indent=2) + "\n")
        self.path.unlink(missing_ok=True)

    @abstractmethod
    def _read(self) -> tuple[T, str | None]:
        """Return the file's content, and its identity if it has one."""

    @abstractmethod
    def _write(self, content: T) -> None:
        """Write `content` together with `self.identity`."""


class ArrayCheckpointer(Checkpointer[StateDict]):
    """Stores named arrays, with the identity as one more array."""

    _IDENTITY_KEY = "run"

    @override
    def _read(self) -> tuple[StateDict, str | None]:
        try:
            arrays = load_file(self.path)
        except SafetensorError:
            raise StorageError(f"{self.path}: damaged", "remove it to restart the run") from None
        identity = arrays.pop(self._IDENTITY_KEY, None)
        return arrays, None if identity is None else identity.tobytes().hex()

    @override
    def _write(self, content: StateDict) -> None:
        identity = np.frombuffer(bytes.fromhex(self.identity), np.uint8)
        write_atomic(self.path, serialize_state(content | {self._IDENTITY_KEY: identity}))


class ModelCheckpointer(Checkpointer[ModelFile]):
    """Stores an architecture, arrays and JSON as a `ModelFile`, with the identity in the JSON."""

    _IDENTITY_KEY = "identity"

    @override
    def _read(self) -> tuple[ModelFile, str | None]:
        content = ModelFile.load(self.path)
        return content, content.provenance.pop(self._IDENTITY_KEY, None)

    @override
    def _write(self, content: ModelFile) -> None:
        provenance = {self._IDENTITY_KEY: self.identity} | content.provenance
        replace(content, provenance=provenance).save(self.path)
