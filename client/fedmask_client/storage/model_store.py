"""The `models` table: the site's published and tuned classifiers, encrypted at rest."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from cryptography.exceptions import InvalidTag

from fedmask import weights
from fedmask.common.errors import ModelError, StorageError
from fedmask.common.filesystem import read_bytes, write_atomic
from fedmask.crypto.encryption import decrypt, encrypt
from fedmask.storage.database import Database
from fedmask_client.storage.live_model import LIVE_MODEL_FILE, LiveModel, LiveModelRepository
from fedmask_client.storage.quarantine import DamageKind, QuarantineRepository

if TYPE_CHECKING:
    from fedmask.inference.runtime import OnnxNetwork

type ModelFormat = Literal["onnx", "weights"]
"""An ONNX export, or a safetensors file. The values are column names."""


class DamagedModelError(StorageError):
    """A stored classifier is missing, or fails authentication."""

    def __init__(self, database_path: Path, model: LiveModel) -> None:
        super().__init__(
            f"{database_path}: the model '{model.name}' is missing or damaged",
            "`fedmask client run` selects another",
        )
        self.model = model


class ModelStore(LiveModelRepository):
    """Adds the operations that encrypt or decrypt classifiers with `key`.

    Opening it encrypts the model files of a format version 1 directory.
    """

    def __init__(self, database: Database, directory: Path, key: bytes) -> None:
        super().__init__(database, directory)
        self._key = key
        self._import_plain_files()

    def add_model(self, model: LiveModel, onnx: bytes, safetensors: bytes | None = None) -> None:
        """Store `model` as the most recent one. No camera uses it until it is selected."""
        with self._database.open_transaction() as connection:
            connection.execute(
                "INSERT INTO models VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
                "(version, tuning_inputs, stored_time, onnx, weights) = (excluded.version, "
                "excluded.tuning_inputs, excluded.stored_time, excluded.onnx, excluded.weights)",
                [
                    model.sha256,
                    model.version,
                    model.tuning_inputs,
                    time.time(),
                    self._encrypt_file(model.sha256, onnx),
                    self._encrypt_file(model.sha256, safetensors),
                ],
            )

    def delete_model(self, model: LiveModel) -> None:
        """Delete `model`. The cameras that use it revert to the shipped classifier."""
        with self._database.open_transaction() as connection:
            connection.execute("DELETE FROM models WHERE sha256 = ?", [model.sha256])

    def quarantine_model(self, model: LiveModel) -> None:
        """Delete a damaged model and record that, unless it has been deleted meanwhile.

        Its bytes are not kept, because `run` can export or tune it again.
        """
        with self._database.open_transaction() as connection:
            if model not in self.list_models():
                return
            QuarantineRepository(self._database).record_damage(DamageKind.MODEL, model.name)
            connection.execute(
                "UPDATE camera_models SET reason = ?, faces = 0, groups = 0, accuracy = NULL "
                "WHERE model = ?",
                [f"the model '{model.name}' was damaged", model.sha256],
            )
            self.delete_model(model)

    def verify_weights(self, model: LiveModel) -> None:
        """Raise `DamagedModelError` if `model` has a safetensors file that does not decrypt."""
        with self._database.open_snapshot() as connection:
            query = "SELECT 1 FROM models WHERE sha256 = ? AND weights IS NOT NULL"
            if connection.execute(query, [model.sha256]).fetchone():
                self.read_model(model, "weights")

    def verify_onnx_file(self) -> None:
        """Write `onnx_path` again, and record the damage, if it is the copy of no stored model."""
        content = _read_optional_file(self.onnx_path)
        if content is None or any(content == self.read_model(item) for item in self.list_models()):
            return
        if self.get_main_selection().model.sha256 is not None:
            QuarantineRepository(self._database).record_damage(DamageKind.MODEL, LIVE_MODEL_FILE)
        self.update_onnx_file()

    def read_model(self, model: LiveModel, model_format: ModelFormat = "onnx") -> bytes:
        """Return a file of `model`. The format `weights` is not stored for a published model.

        Raises:
            DamagedModelError: The file is not stored, or does not decrypt.
        """
        if model.sha256 is None:
            suffix = ".onnx" if model_format == "onnx" else ".safetensors"
            return weights.CLASSIFIER.with_suffix(suffix).read_bytes()
        query = f"SELECT {model_format} FROM models WHERE sha256 = ?"  # noqa: S608 - a literal
        with self._database.open_snapshot() as connection:
            row = connection.execute(query, [model.sha256]).fetchone()
        ciphertext = row[0] if row else None
        try:
            return decrypt(self._key, ciphertext or b"", model.sha256.encode())
        except (InvalidTag, TypeError, ValueError):
            raise DamagedModelError(self._database.path, model) from None

    def load_network(self, model: LiveModel) -> "OnnxNetwork":
        """Load `model` for one thread, or raise `DamagedModelError`."""
        from fedmask.inference.runtime import InMemoryModel, OnnxNetwork  # noqa: PLC0415 - slow

        try:
            return OnnxNetwork(InMemoryModel(model.name, self.read_model(model)), threads=1)
        except ModelError:  # It was damaged before `_import_plain_files` encrypted it.
            if model.sha256 is None:
                raise
            raise DamagedModelError(self._database.path, model) from None

    def update_onnx_file(self) -> None:
        """Copy the main selection's model to `onnx_path` if it is published, or delete that."""
        model = self.get_main_selection().model
        if model.sha256 is None or model.is_tuned:
            self.onnx_path.unlink(missing_ok=True)
            return
        content = self.read_model(model)
        if _read_optional_file(self.onnx_path) != content:
            write_atomic(self.onnx_path, content, private=True)

    def _import_plain_files(self) -> None:
        """Encrypt the live model's files, and then delete those of a tuned model."""
        query = "SELECT sha256, tuning_inputs FROM models WHERE onnx IS NULL"
        with self._database.open_snapshot() as connection:
            is_pending = connection.execute(query).fetchone() is not None
        if not is_pending and not self.plain_tuned_path.exists():
            return
        with self._database.open_transaction() as connection:
            for sha256, tuning_inputs in connection.execute(query).fetchall():
                onnx = _read_optional_file(self.onnx_path)
                is_tuned = tuning_inputs is not None
                safetensors = _read_optional_file(self.plain_tuned_path) if is_tuned else None
                connection.execute(
                    "UPDATE models SET onnx = ?, weights = ? WHERE sha256 = ?",
                    [
                        self._encrypt_file(sha256, onnx),
                        self._encrypt_file(sha256, safetensors),
                        sha256,
                    ],
                )
            connection.execute("DELETE FROM models WHERE onnx IS NULL")
        self.delete_plain_tuned_files()

    def _encrypt_file(self, sha256: str | None, content: bytes | None) -> bytes | None:
        # The digest is authenticated with the file, which binds the file to its row.
        assert sha256 is not None
        return None if content is None else encrypt(self._key, content, sha256.encode())


def _read_optional_file(path: Path) -> bytes | None:
    return read_bytes(path) if path.exists() else None
