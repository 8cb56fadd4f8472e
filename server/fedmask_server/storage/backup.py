"""`fedmask server backup` and `restore`: a whole server in one file, under a passphrase."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated

from pydantic import Field

from fedmask.common.errors import DataError
from fedmask.common.logging import logger
from fedmask.storage.archive import create_archive, read_archive
from fedmask.storage.backup import (
    check_backup_path,
    create_staging_directory,
    list_backup_files,
    move_staged_files,
)
from fedmask.storage.state_directory import check_directory_is_empty
from fedmask_server.storage.audit_log import AuditEventKind
from fedmask_server.storage.directory import ServerDirectory
from fedmask_server.storage.model_files import DELETION_LOCK_FILE, ModelFileStore
from fedmask_server.storage.model_registry import ModelRegistry

_SERVER_PREFIX = PurePosixPath("server")
_DATABASE_MEMBER = _SERVER_PREFIX / ServerDirectory.DATABASE_FILE


@dataclass(frozen=True, kw_only=True)
class BackupSummary:
    """The file that was written, and the stored versions that failed their check."""

    path: Annotated[str, Field(serialization_alias="backup")]
    size_bytes: Annotated[int, Field(serialization_alias="bytes")]
    damaged_versions: list[int]


@dataclass(frozen=True, kw_only=True)
class RestoreSummary:
    """The restored server, as it was at the time of the backup."""

    path: Annotated[str, Field(serialization_alias="directory")]
    address: str
    completed_rounds: Annotated[int, Field(serialization_alias="round")]
    model_version: int
    site_names: Annotated[list[str], Field(serialization_alias="sites")]


def create_backup(directory: ServerDirectory, output_path: Path, passphrase: str) -> BackupSummary:
    """Write the server's database and files to `output_path`. The server may be running.

    Raises:
        StorageError: The database is damaged, or `output_path` is invalid.
    """
    check_backup_path(directory, output_path)
    files = ModelFileStore(directory.path)
    # A model file exists before its row does, and the lock defers its deletion. So the files that
    # are listed after the database was copied include all that it refers to.
    with (
        files.hold_deletion_lock(blocking=True),
        create_archive(output_path.resolve(), passphrase) as archive,
    ):
        with directory.database.open_copy() as database_copy:
            archive.add_member(_DATABASE_MEMBER, database_copy)
        for relative_path in list_backup_files(directory, [DELETION_LOCK_FILE]):
            with (directory.path / relative_path).open("rb") as file:
                archive.add_member(_SERVER_PREFIX / relative_path, file)
        records = directory.versions.list_records()
        damaged_versions = [record.number for record in records if not files.is_intact(record)]
    if damaged_versions:
        logger.warning("versions %s are damaged; keep your earlier backups", damaged_versions)
    directory.audit_log.add_event(AuditEventKind.BACKUP, str(output_path.resolve()))
    return BackupSummary(
        path=str(output_path),
        size_bytes=output_path.stat().st_size,
        damaged_versions=damaged_versions,
    )


def restore_backup(backup_path: Path, path: Path, passphrase: str) -> RestoreSummary:
    """Recreate a server in the empty or missing directory `path`, completely or not at all.

    Its rounds are on hold until the operator confirms the roster.

    Raises:
        DataError: The backup is damaged or not a server's, or `passphrase` is wrong.
        StorageError: `path` is not empty.
    """
    check_directory_is_empty(path)
    with create_staging_directory(path) as staging_path:
        for index, member in enumerate(read_archive(backup_path, passphrase)):
            # The first member of a site's backup is its store key, which must not be written.
            if index == 0 and member.name != _DATABASE_MEMBER:
                break
            member.extract_to(staging_path / member.name)
        if not ServerDirectory.exists(staging_path / _SERVER_PREFIX):
            raise DataError(
                f"{backup_path}: not the backup of a server",
                "pass a file from `fedmask server backup`",
            )
        staged = ServerDirectory(staging_path / _SERVER_PREFIX)
        staged.history.start_hold(f"this directory was restored from {backup_path.name}")
        if staged.versions.list_versions():
            ModelRegistry(staged).load_state()  # The copied model may be newer than the database.
        summary = RestoreSummary(
            path=str(path),
            address=staged.address.url,
            completed_rounds=staged.rounds.get_last_round_number(),
            model_version=staged.rounds.get_head().version,
            site_names=sorted(staged.sites.get_public_keys()),
        )
        move_staged_files(staged, path)
    return summary
