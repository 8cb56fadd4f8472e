"""`fedmask client backup` and `restore`: a whole site in one file, under a passphrase."""

import io
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Annotated

from pydantic import Field

from fedmask.common.errors import DataError, StorageError
from fedmask.crypto.encryption import KEY_BYTES
from fedmask.federation.fleet import list_releasable_days
from fedmask.storage.archive import ArchiveWriter, create_archive, read_archive
from fedmask.storage.backup import (
    check_backup_path,
    create_staging_directory,
    list_backup_files,
    move_staged_files,
)
from fedmask.storage.disk_reserve import RESERVE_FILE
from fedmask.storage.state_directory import check_directory_is_empty
from fedmask_client.storage.directory import HEALTH_FILE, SiteDirectory
from fedmask_client.storage.keys import KEY_FILE, StoreKey, StoreKeyError, read_external_key
from fedmask_client.storage.quarantine import DAMAGED_MODEL_FILE
from fedmask_client.storage.state_path import create_state_directory

_KEY_MEMBER = PurePosixPath("key")
_LEDGER_MEMBER = PurePosixPath("ledger")
_SITE_PREFIX = PurePosixPath("site")
_DATABASE_MEMBER = _SITE_PREFIX / SiteDirectory.DATABASE_FILE

# The key is stored separately, and the health file describes a running process.
_EXCLUDED_FILES = (KEY_FILE, HEALTH_FILE, RESERVE_FILE, DAMAGED_MODEL_FILE)
_MAX_ATTEMPTS = 5


@dataclass(frozen=True, kw_only=True)
class BackupSummary:
    """The file that was written, and the fingerprint of the site in it."""

    path: Annotated[str, Field(serialization_alias="backup")]
    size_bytes: Annotated[int, Field(serialization_alias="bytes")]
    fingerprint: str


@dataclass(frozen=True, kw_only=True)
class RestoreSummary:
    """The restored site, its store key's source, and whether restoring spent its groups' budget."""

    path: Annotated[str, Field(serialization_alias="directory")]
    fingerprint: str
    key_source: Annotated[str, Field(serialization_alias="key")]
    is_budget_spent: Annotated[bool, Field(serialization_alias="budget_spent")]


class _FilesChangedError(Exception):
    """A file was created, replaced or deleted, so the files may not match the database copy."""


def create_backup(directory: SiteDirectory, output_path: Path, passphrase: str) -> BackupSummary:
    """Write the site's files, database, store key and ledger to `output_path`. It may be running.

    Raises:
        StorageError: The key is unavailable, the database is damaged, or `output_path` is invalid.
    """
    check_backup_path(directory, output_path)
    store_key = directory.keys.load_store_key()
    directory.prepare_state_directory()
    for _ in range(_MAX_ATTEMPTS):
        with suppress(_FilesChangedError):
            with create_archive(output_path.resolve(), passphrase) as archive:
                archive.add_member(_KEY_MEMBER, io.BytesIO(store_key.secret))
                _add_site_directory(archive, directory)
                # The ledger is copied last, so that it is never behind the database.
                _add_ledger(archive, directory)
            return BackupSummary(
                path=str(output_path),
                size_bytes=output_path.stat().st_size,
                fingerprint=directory.fingerprint,
            )
    raise StorageError(
        f"{directory.path}: its files changed during each of {_MAX_ATTEMPTS} attempts",
        "stop `run`, and repeat the command",
    )


def restore_backup(
    backup_path: Path, path: Path, passphrase: str, *, is_moved: bool
) -> RestoreSummary:
    """Recreate a site in the empty or missing directory `path`, completely or not at all.

    The backup's ledger is merged into any that this user has for the site, which lowers no charge.
    The store key is written to the state directory, unless an external key is set.

    Only the ledger that the backup was made from knows the later charges, and the server cannot be
    trusted to report them. Without it the backup's groups and all past days' mask rates count as
    spent, unless `is_moved` asserts that the site has not run anywhere since the backup.

    Raises:
        DataError: The backup is damaged, or `passphrase` is wrong.
        StorageError: `path` is not empty, or the external key is another site's.
    """
    check_directory_is_empty(path)
    with create_staging_directory(path) as staging_path:
        store_key = _extract_backup(backup_path, passphrase, staging_path)
        staged_site = SiteDirectory(staging_path / _SITE_PREFIX)
        create_state_directory(staged_site.state_path, path)
        key_source = _install_store_key(staged_site, store_key)
        has_source_ledger = staged_site.ledger.merge_from(staging_path / _LEDGER_MEMBER)
        is_budget_spent = False
        if not (has_source_ledger or is_moved):
            is_budget_spent = staged_site.ledger.mark_charges_lost()
            staged_site.ledger.mark_days_spent(max(list_releasable_days(time.time())))
        fingerprint = staged_site.fingerprint
        move_staged_files(staged_site, path)
    return RestoreSummary(
        path=str(path),
        fingerprint=fingerprint,
        key_source=key_source,
        is_budget_spent=is_budget_spent,
    )


def _add_site_directory(archive: ArchiveWriter, directory: SiteDirectory) -> None:
    """Add the files and the database as they were at one instant, or raise `_FilesChangedError`."""
    inodes = _get_file_inodes(directory)
    with directory.database.open_copy() as database_copy:
        try:
            for relative_path in inodes:
                with (directory.path / relative_path).open("rb") as file:
                    archive.add_member(_SITE_PREFIX / relative_path, file)
        except FileNotFoundError:
            raise _FilesChangedError from None
        if _get_file_inodes(directory) != inodes:
            raise _FilesChangedError
        archive.add_member(_DATABASE_MEMBER, database_copy)


def _get_file_inodes(directory: SiteDirectory) -> dict[Path, int]:
    """Map the relative path of each file to its inode, which an atomic write changes."""
    inodes = {}
    for relative_path in list_backup_files(directory, _EXCLUDED_FILES):
        with suppress(FileNotFoundError):
            inodes[relative_path] = (directory.path / relative_path).stat().st_ino
    return inodes


def _add_ledger(archive: ArchiveWriter, directory: SiteDirectory) -> None:
    with TemporaryDirectory() as temp_directory:
        ledger_path = Path(temp_directory, _LEDGER_MEMBER)
        directory.ledger.export_to(ledger_path)
        with ledger_path.open("rb") as file:
            archive.add_member(_LEDGER_MEMBER, file)


def _extract_backup(backup_path: Path, passphrase: str, staging_path: Path) -> StoreKey:
    """Extract all members but the store key, which must never be written to a site directory."""
    secret = b""
    for member in read_archive(backup_path, passphrase):
        if member.name == _KEY_MEMBER:
            secret = member.read_bytes(KEY_BYTES)
        else:
            member.extract_to(staging_path / member.name)
    has_files = all((staging_path / name).is_file() for name in (_DATABASE_MEMBER, _LEDGER_MEMBER))
    if len(secret) != KEY_BYTES or not has_files:
        raise DataError(
            f"{backup_path}: not the backup of a site", "pass a file from `fedmask client backup`"
        )
    return StoreKey(secret, str(backup_path))


def _install_store_key(site: SiteDirectory, store_key: StoreKey) -> str:
    """Make `store_key` available to `site`, and return the name of its source."""
    external_key = read_external_key()
    if external_key is None:
        site.keys.save_store_key(store_key)
    elif external_key != store_key:
        raise StoreKeyError(
            f"{external_key.source}: not the key of the site in {store_key.source}",
            "unset it, because the backup contains the key",
        )
    return site.keys.load_store_key().source
