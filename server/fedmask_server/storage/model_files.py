"""The files in `models/` and `velocity/`. Each is checked against its digest when it is read."""

import errno
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fedmask.common.arrays import StateDict
from fedmask.common.errors import ModelError
from fedmask.common.filesystem import sync_directory, write_atomic
from fedmask.common.hashing import compute_sha256
from fedmask.models.serialization import ModelFile, compute_state_digest
from fedmask_server.storage.versions import VersionRecord

DELETION_LOCK_FILE = "models.lock"

_MODELS_DIRECTORY = "models"
_STRATEGY_STATES_DIRECTORY = "velocity"
_RESOURCE_ERRNOS = {errno.EMFILE, errno.ENFILE, errno.ENOMEM}


class ModelFileStore:
    """Reads and writes the model and the strategy state of a round, in the directory `path`."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def save_files(
        self, number: int, model: ModelFile, strategy_state: StateDict, *, is_published: bool
    ) -> VersionRecord:
        """Write both files durably, and return the row that makes them count."""
        model_content = model.serialize()
        strategy_content = ModelFile(model.config, strategy_state).serialize()
        model_path = self.get_model_path(number)
        strategy_path = self._get_strategy_path(number)
        has_directories = model_path.parent.exists() and strategy_path.parent.exists()
        write_atomic(model_path, model_content)
        write_atomic(strategy_path, strategy_content)
        sync_directory(model_path.parent)
        sync_directory(strategy_path.parent)
        if not has_directories:
            sync_directory(self._path)
        return VersionRecord(
            number=number,
            is_published=is_published,
            weights_sha256=compute_state_digest(model.state),
            model_sha256=compute_sha256(model_content),
            strategy_sha256=compute_sha256(strategy_content),
            stored_time=time.time(),
        )

    def load_model(self, record: VersionRecord, path: Path | None = None) -> ModelFile | None:
        """Return the model of `record`, or None if its file is missing, unreadable or damaged.

        With `path`, a copy of the file is read instead.
        """
        model = _load_verified(path or self.get_model_path(record.number), record.model_sha256)
        if model is None or record.model_sha256:
            return model
        return model if compute_state_digest(model.state) == record.weights_sha256 else None

    def load_strategy_state(self, record: VersionRecord) -> StateDict | None:
        """Return the strategy state, or None if its file is missing, unreadable or damaged."""
        file = _load_verified(self._get_strategy_path(record.number), record.strategy_sha256)
        return file.state if file else None

    def is_intact(self, record: VersionRecord) -> bool:
        """Return whether both files of `record` can be loaded."""
        return self.load_model(record) is not None and self.load_strategy_state(record) is not None

    def delete_files(self, number: int) -> None:
        """Delete both files of round `number`."""
        self.get_model_path(number).unlink(missing_ok=True)
        self._get_strategy_path(number).unlink(missing_ok=True)

    def get_model_path(self, number: int) -> Path:
        """Return the model file of round `number`."""
        return self._path / _MODELS_DIRECTORY / f"{number:06}.safetensors"

    @contextmanager
    def hold_deletion_lock(self, *, blocking: bool) -> Iterator[bool]:
        """Exclude other backups and deletions, and yield whether the lock was acquired."""
        lock = FileLock(self._path / DELETION_LOCK_FILE)
        try:
            lock.acquire(blocking=blocking)
        except Timeout:
            yield False
            return
        try:
            yield True
        finally:
            lock.release()

    def _get_strategy_path(self, number: int) -> Path:
        return self._path / _STRATEGY_STATES_DIRECTORY / f"{number:06}.safetensors"


def _load_verified(path: Path, expected_sha256: str | None) -> ModelFile | None:
    try:
        if expected_sha256 and compute_sha256(path.read_bytes()) != expected_sha256:
            return None
        return ModelFile.load(path)
    except ModelError:
        return None
    except OSError as error:
        if isinstance(error, PermissionError) or error.errno in _RESOURCE_ERRNOS:
            raise  # The file may be intact, so it must not be replaced.
        return None
