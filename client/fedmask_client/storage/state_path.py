"""A site's state directory, which holds its store key and its privacy ledger.

It is outside the site directory, so that a copy of the latter neither includes the key nor, when
it is restored, reverts the ledger.
"""

import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

from fedmask.common.errors import StorageError
from fedmask.common.filesystem import sync_directory
from fedmask.crypto.identity import IdentityKey, compute_fingerprint, serialize_public_key
from fedmask.storage.database import Repository

STATE_HOME_VARIABLE = "XDG_STATE_HOME"

_SITE_ID_PATTERN = re.compile("[0-9a-f]+")


class SiteIdRepository(Repository):
    """The ID that names the site's state directory, wherever the site directory is moved."""

    def get_or_create_id(self, derive_id: Callable[[], str]) -> str:
        """Return the stored ID. The first call stores the result of `derive_id`."""
        with self._database.open_snapshot() as connection:
            site_id: str | None = connection.execute("SELECT site_id FROM store").fetchone()[0]
        if site_id is None:
            site_id = derive_id()
            with self._database.open_transaction() as connection:
                connection.execute("UPDATE store SET site_id = ?", [site_id])
        if not _SITE_ID_PATTERN.fullmatch(str(site_id)):  # It becomes part of a path.
            raise StorageError(
                f"{self._database.path}: has an invalid site ID", "restore it from a backup"
            )
        return site_id


def compute_site_id(identity_key: IdentityKey) -> str:
    """Return the fingerprint's digits, so that a restored database without an ID gets the same."""
    public_key_pem = serialize_public_key(identity_key.public_key())
    return compute_fingerprint(public_key_pem).replace("-", "")


def get_state_path(site_id: str) -> Path:
    """Return `$XDG_STATE_HOME/fedmask/SITE_ID`, which may not exist."""
    state_home = Path(os.environ.get(STATE_HOME_VARIABLE, ""))
    if not state_home.is_absolute():  # The XDG specification requires ignoring a relative path.
        try:
            state_home = Path.home() / ".local/state"
        except RuntimeError:
            raise StorageError(
                "this user has no home directory for the store key and the privacy ledger",
                f"set {STATE_HOME_VARIABLE} to a persistent directory",
            ) from None
    return state_home / "fedmask" / site_id


def create_state_directory(state_path: Path, site_path: Path) -> None:
    """Create `state_path` durably with mode 0700, unless it exists.

    Raises:
        StorageError: It is inside `site_path`, or is not writable.
    """
    if state_path.resolve().is_relative_to(site_path.resolve()):
        raise StorageError(
            f"{state_path}: the store key and the privacy ledger would be inside the site "
            f"directory {site_path}",
            f"set {STATE_HOME_VARIABLE} to a persistent directory outside it",
        )
    try:
        for directory in [*reversed(state_path.parents), state_path]:
            if not directory.is_dir():
                directory.mkdir(mode=0o700, exist_ok=True)
                sync_directory(directory.parent)
        state_path.chmod(0o700)
        tempfile.TemporaryFile(dir=state_path).close()
    except OSError as error:
        raise StorageError(
            f"{state_path}: cannot write the store key and the privacy ledger ({error.strerror})",
            f"set {STATE_HOME_VARIABLE} to a writable, persistent directory, or under systemd "
            "install the current fedmask-client.service",
        ) from None
