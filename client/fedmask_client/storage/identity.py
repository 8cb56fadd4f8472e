"""The site's identity key, and the history of the keys that it has replaced."""

from pathlib import Path

from fedmask.common.errors import StorageError
from fedmask.common.filesystem import read_text, sync_directory, write_atomic
from fedmask.common.hashing import compute_sha256
from fedmask.common.schema import SchemaError, parse_as, schema, to_json
from fedmask.crypto.identity import (
    IdentityKey,
    compute_fingerprint,
    generate_identity_key,
    read_identity_key,
    serialize_private_key,
    serialize_public_key,
)
from fedmask.federation.key_rotation import KeyRotation
from fedmask_client.storage.state_path import compute_site_id

IDENTITY_FILE = "identity.key"

_HISTORY_FILE = "identity.json"
_PENDING_KEY_NAME = "identity-{}.pending"
_TOKEN_DIGEST_LENGTH = 16


@schema
class KeyHistory:
    """What the site must remember of its earlier keys, even if its database is restored.

    Attributes:
        site_id: The name of the state directory, which the first key determined.
        fingerprints: The keys that were replaced, or that were about to be before a crash.
        rotations: Signed replacements, oldest first. Those before a crash may never have applied.
    """

    site_id: str
    fingerprints: tuple[str, ...] = ()
    rotations: tuple[KeyRotation, ...] = ()

    def get_chain(self, site_name: str, public_key: bytes) -> tuple[KeyRotation, ...]:
        """Return the rotations under `site_name` that led to `public_key`, oldest first."""
        chain = []
        for rotation in reversed(self.rotations):
            if rotation.site_name == site_name and rotation.public_key == public_key:
                chain.append(rotation)
                public_key = rotation.previous_public_key
        return tuple(reversed(chain))


class IdentityStore:
    """The key files in the site directory `path`. Nothing is cached."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.key_path = path / IDENTITY_FILE

    def read_key(self) -> IdentityKey:
        """Return the current key, or raise `StorageError` if it is missing or damaged."""
        if key := self.find_key():
            return key
        raise StorageError(
            f"{self.key_path}: the key is {'damaged' if self.key_path.exists() else 'missing'}",
            "restore it from a backup, or `fedmask client join` with an invite under a new name "
            "(a standalone site: `fedmask client rotate-key`), which keeps the site's data",
        )

    def find_key(self) -> IdentityKey | None:
        """Return the current key, or None if it is missing or damaged."""
        try:
            return read_identity_key(self.key_path)
        except (FileNotFoundError, StorageError):
            return None

    def read_history(self) -> KeyHistory | None:
        """Return None if the key was never replaced, or raise `StorageError` if it is damaged."""
        path = self._path / _HISTORY_FILE
        if not path.exists():
            return None
        try:
            return parse_as(KeyHistory, read_text(path), path)
        except SchemaError:
            raise StorageError(
                f"{path}: the key history is damaged",
                "restore it from a backup, or delete it and `fedmask client join --replace` with "
                "an invite under a new name",
            ) from None

    def derive_site_id(self) -> str:
        """Return the ID of a site whose database has none."""
        history = self.read_history()
        return history.site_id if history else compute_site_id(self.read_key())

    def replace_key(
        self, key: IdentityKey, *, site_id: str, rotation: KeyRotation | None = None
    ) -> None:
        """Make `key` the current key. A crash leaves either key, with the history that led to it.

        The caller must hold the database's write lock, which excludes other replacements.
        """
        history = self.read_history() or KeyHistory(site_id=site_id)
        fingerprints = list(history.fingerprints)
        if previous_key := self.find_key():
            fingerprints.append(
                compute_fingerprint(serialize_public_key(previous_key.public_key()))
            )
        history = KeyHistory(
            site_id=site_id,
            fingerprints=tuple(dict.fromkeys(fingerprints)),
            rotations=(*history.rotations, rotation) if rotation else history.rotations,
        )
        self._write_durably(self._path / _HISTORY_FILE, to_json(history, indent=2).encode())
        self._write_durably(self.key_path, serialize_private_key(key))

    def has_pending_key(self, token: str) -> bool:
        """Return whether `join` has begun, and not finished, to redeem the invite with `token`."""
        return self._get_pending_path(token).exists()

    def get_or_create_pending_key(self, token: str) -> IdentityKey:
        """Return the new key for the invite with `token`. It is on disk before it is registered."""
        path = self._get_pending_path(token)
        if not path.exists():
            self._write_durably(path, serialize_private_key(generate_identity_key()))
        return read_identity_key(path)

    def delete_pending_keys(self, token: str | None = None) -> None:
        """Delete the pending key of the invite with `token`, or those of all invites."""
        pattern = self._get_pending_path(token).name if token else _PENDING_KEY_NAME.format("*")
        for path in self._path.glob(pattern):
            path.unlink(missing_ok=True)

    def _get_pending_path(self, token: str) -> Path:
        digest = compute_sha256(token.encode())[:_TOKEN_DIGEST_LENGTH]
        return self._path / _PENDING_KEY_NAME.format(digest)

    def _write_durably(self, path: Path, content: bytes) -> None:
        write_atomic(path, content, private=True)
        sync_directory(self._path)
