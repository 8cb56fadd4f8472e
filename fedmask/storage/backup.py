"""The steps that the backups of a server and of a site share."""

import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from fedmask.common.errors import StorageError
from fedmask.common.filesystem import list_files, sync_directory
from fedmask.storage.archive import check_archive_path
from fedmask.storage.state_directory import LOCK_FILE, StateDirectory

_DATABASE_SUFFIXES = ("", "-wal", "-shm", "-journal")
_STAGING_DIRECTORY = "incomplete-restore"


def check_backup_path(directory: StateDirectory, output_path: Path) -> None:
    """Raise `StorageError` unless a backup of `directory` may be written to `output_path`."""
    if output_path.resolve().is_relative_to(directory.path.resolve()):
        raise StorageError(f"{output_path}: is inside {directory.path}", "choose a file outside it")
    check_archive_path(output_path)


def list_backup_files(directory: StateDirectory, excluded_names: Collection[str]) -> list[Path]:
    """Return the relative paths of all files but the database, the run lock and those named."""
    database_names = (directory.DATABASE_FILE + suffix for suffix in _DATABASE_SUFFIXES)
    excluded_paths = {Path(name) for name in (*database_names, LOCK_FILE, *excluded_names)}
    paths = [
        path.relative_to(directory.path) for path in list_files(directory.path) if path.is_file()
    ]
    return [path for path in paths if path not in excluded_paths]


@contextmanager
def create_staging_directory(path: Path) -> Iterator[Path]:
    """Yield a directory inside the empty `path`. If the block fails, undo everything in `path`.

    It is not a sibling, because `path` may be a mount point, or its parent may be read-only.
    """
    is_new = not path.exists()
    path.mkdir(parents=True, exist_ok=True)
    path.chmod(0o700)
    staging_path = path / _STAGING_DIRECTORY
    staging_path.mkdir()  # It fails if a concurrent restore has created it.
    try:
        yield staging_path
    except BaseException:
        for child in path.iterdir():
            if child.is_dir():
                shutil.rmtree(child)
            else:
                child.unlink()
        if is_new:
            path.rmdir()
        raise
    shutil.rmtree(staging_path)


def move_staged_files(staged: StateDirectory, path: Path) -> None:
    """Move the database last, because a directory without it is never opened."""
    database_path = staged.database.path
    for child in list(staged.path.iterdir()):
        if child != database_path:
            child.rename(path / child.name)
    sync_directory(path)
    database_path.rename(path / database_path.name)
    sync_directory(path)
