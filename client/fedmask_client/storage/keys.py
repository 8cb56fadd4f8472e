"""The store key, its sources, and the keys that are derived from it."""

import hmac
import os
import secrets
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Self

from fedmask.common.errors import FedmaskError, StorageError
from fedmask.common.filesystem import MAX_SMALL_FILE_BYTES, read_text, sync_directory, write_atomic
from fedmask.crypto.encryption import KEY_BYTES
from fedmask.storage.database import Database, Repository
from fedmask_client.storage.state_path import STATE_HOME_VARIABLE

KEY_VARIABLE = "FEDMASK_STORE_KEY"
KEY_FILE = "store.key"
CREDENTIALS_VARIABLE = "CREDENTIALS_DIRECTORY"
CREDENTIAL_NAME = "fedmask-store-key"

_CHECK_LABEL = "check"


class StoreKeyError(StorageError):
    """The store key is missing, malformed, or not the one that encrypted the site's data."""


class KeyPurpose(StrEnum):
    """What a derived key is used for. The values are key-derivation labels."""

    CROPS = "crops"
    DIGESTS = "digests"
    CAMERAS = "cameras"
    MODELS = "models"


@dataclass(frozen=True)
class StoreKey:
    """A site's root key, and the variable or file that it was read from."""

    secret: bytes = field(repr=False)
    source: str = field(compare=False)

    @classmethod
    def generate(cls) -> Self:
        """Generate a random key."""
        return cls(secrets.token_bytes(KEY_BYTES), "a new key")

    @classmethod
    def parse(cls, text: str, source: str) -> Self:
        """Decode hexadecimal `text`, or raise a `StoreKeyError` that names `source`."""
        try:
            secret = bytes.fromhex(text)
        except ValueError:
            secret = b""
        if len(secret) != KEY_BYTES:
            raise StoreKeyError(f"{source}: expected {2 * KEY_BYTES} hexadecimal digits")
        return cls(secret, source)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a key file."""
        return cls.parse(read_text(path, MAX_SMALL_FILE_BYTES), str(path))

    def write(self, path: Path) -> None:
        """Write a key file that only its owner can read."""
        write_atomic(path, f"{self.secret.hex()}\n", private=True)

    def derive_key(self, label: str) -> bytes:
        """Derive an independent key for `label`, with HMAC-SHA-256."""
        return hmac.digest(self.secret, label.encode(), "sha256")


def read_external_key() -> StoreKey | None:
    """Return the key in `KEY_VARIABLE`, else that in the systemd credential, else None."""
    if text := os.environ.get(KEY_VARIABLE):
        return StoreKey.parse(text, KEY_VARIABLE)
    if credentials_directory := os.environ.get(CREDENTIALS_VARIABLE):
        credential_path = Path(credentials_directory, CREDENTIAL_NAME)
        if credential_path.exists():
            return StoreKey.read(credential_path)
    return None


class KeyRepository(Repository):
    """The key file, and the check value that binds a site to the first key that opens it.

    Attributes:
        key_path: The key file in the state directory. An external key takes precedence over it.
        exposed_key_path: The key file in the site directory, which `move_exposed_key` removes.
    """

    def __init__(self, database: Database, *, state_path: Path, site_path: Path) -> None:
        super().__init__(database)
        self.key_path = state_path / KEY_FILE
        self.exposed_key_path = site_path / KEY_FILE

    def derive_key(self, purpose: KeyPurpose) -> bytes:
        """Derive the key for `purpose` from the store key, or raise `StoreKeyError`."""
        return self.load_store_key().derive_key(purpose)

    def load_store_key(self) -> StoreKey:
        """Return the external key, or else that in a key file.

        Raises:
            StoreKeyError: The store key is missing, malformed or wrong.
        """
        store_key = read_external_key() or self._read_key_file()
        if self._get_check_value() is None:
            self._initialize_check_value(store_key.derive_key(_CHECK_LABEL))
        self._verify_key(store_key)
        return store_key

    def save_store_key(self, store_key: StoreKey, *, link_target: Path | None = None) -> None:
        """Write `key_path` durably. A different file at that path is renamed, never deleted.

        With `link_target`, a file that contains `store_key`, write only a symbolic link to it.

        Raises:
            StoreKeyError: The site is bound to another key.
        """
        self._verify_key(store_key)
        if not self._is_saved(store_key):
            if self.key_path.exists(follow_symlinks=False):
                self.key_path.rename(f"{self.key_path}.replaced-{secrets.token_hex(4)}")
            if link_target:
                self.key_path.symlink_to(link_target)
            else:
                store_key.write(self.key_path)
        sync_directory(self.key_path.parent)
        with self._database.open_transaction() as connection:
            # A file name may contain bytes that are not UTF-8, which a text column cannot store.
            path_text = os.fsencode(self.key_path).decode(errors="replace")
            connection.execute("UPDATE store SET key_path = ?", [path_text])

    def move_exposed_key(self) -> bool:
        """Move `exposed_key_path` to `key_path`. Return False if another process has done so.

        The source is deleted last, so a crash leaves at least one copy. A symbolic link stays a
        link, because its target may be kept off this disk on purpose.
        """
        source_path = self.exposed_key_path
        with self._database.open_transaction():  # Its write lock excludes concurrent moves.
            if not source_path.exists():
                return False
            link_target = source_path.resolve() if source_path.is_symlink() else None
            self.save_store_key(StoreKey.read(source_path), link_target=link_target)
            source_path.unlink()
            sync_directory(source_path.parent)
        return True

    def _is_saved(self, store_key: StoreKey) -> bool:
        try:
            return StoreKey.read(self.key_path) == store_key
        except (FedmaskError, FileNotFoundError):
            return False

    def _read_key_file(self) -> StoreKey:
        for path in (self.key_path, self.exposed_key_path):
            if path.exists():
                return StoreKey.read(path)
        with self._database.open_snapshot() as connection:
            last_path = connection.execute("SELECT key_path FROM store").fetchone()[0]
        remedy = f"restore it with `fedmask client restore`, or put the key in {KEY_VARIABLE}"
        if last_path not in (None, str(self.key_path)):
            remedy = (
                f"it was stored as {last_path}: run with that user and {STATE_HOME_VARIABLE}, or "
                "move the site with `fedmask client backup` and `restore`"
            )
        raise StoreKeyError(f"{self.key_path} is missing", remedy)

    def _verify_key(self, store_key: StoreKey) -> None:
        if self._get_check_value() not in (None, store_key.derive_key(_CHECK_LABEL)):
            raise StoreKeyError(
                f"{store_key.source}: not the key of this site's store", "restore the key"
            )

    def _get_check_value(self) -> bytes | None:
        with self._database.open_snapshot() as connection:
            row = connection.execute("SELECT key_check FROM store").fetchone()
        check_value: bytes | None = row["key_check"]
        return check_value

    def _initialize_check_value(self, check_value: bytes) -> None:
        with self._database.open_transaction() as connection:
            connection.execute(
                "UPDATE store SET key_check = ? WHERE key_check IS NULL", [check_value]
            )
