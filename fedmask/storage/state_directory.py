"""The directory in which a server or a site keeps its state."""

import secrets
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar
from urllib.parse import quote

from filelock import FileLock, Timeout
from pydantic import Field

from fedmask.common.errors import StorageError
from fedmask.common.filesystem import (
    read_text,
    remove_stale_temp_files,
    sync_directory,
    write_atomic,
)
from fedmask.storage.activity import ActivityRepository
from fedmask.storage.database import Database
from fedmask.storage.migrations import load_migrations
from fedmask.storage.settings_file import SettingsFile

LOCK_FILE = "run.lock"

_SETTINGS_FILE = "settings.txt"
_TOKEN_FILE = "page.token"  # noqa: S105 - a file name
_METRICS_TOKEN_FILE = "metrics.token"  # noqa: S105 - a file name


@dataclass(frozen=True, kw_only=True)
class RunStatus:
    """Whether `run` is running, and how to reach its dashboard locally and remotely."""

    running: bool
    activity: str
    dashboard_url: Annotated[str | None, Field(serialization_alias="page")]
    tunnel_command: Annotated[str | None, Field(serialization_alias="tunnel")]


def check_directory_is_empty(path: Path) -> None:
    """Raise `StorageError` unless `path` is an empty directory or does not exist."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise StorageError(f"{path}: exists and is not empty", "choose another directory")


class StateDirectory:
    """A database, a settings file, a dashboard token and a run lock. Opening it migrates it."""

    DATABASE_FILE: ClassVar[str]
    MIGRATIONS_PACKAGE: ClassVar[str]
    CREATED_BY: ClassVar[str]  # the commands that create the directory, for error messages

    def __init__(self, path: Path) -> None:
        if not self.exists(path):
            raise StorageError(
                f"{path}: not a directory created by {self.CREATED_BY}", "run that first"
            )
        self.path = path
        self.model_path = path / "model.safetensors"
        self.settings_file = SettingsFile(path / _SETTINGS_FILE)
        self.database = Database(path / self.DATABASE_FILE)
        self.database.migrate(load_migrations(self.MIGRATIONS_PACKAGE))
        self.activity = ActivityRepository(self.database)

    @classmethod
    def exists(cls, path: Path) -> bool:
        """Return whether `path` is a completely initialized directory of this class."""
        return (path / cls.DATABASE_FILE).is_file()

    @classmethod
    def initialize(
        cls, path: Path, overrides: Sequence[str], files: Mapping[str, bytes | str]
    ) -> None:
        """Create a directory that only its owner can read, with the role's own `files`."""
        check_directory_is_empty(path)
        path.mkdir(parents=True, exist_ok=True)
        path.chmod(0o700)
        SettingsFile(path / _SETTINGS_FILE).create(overrides)
        tokens = {name: secrets.token_urlsafe(32) for name in (_TOKEN_FILE, _METRICS_TOKEN_FILE)}
        for name, content in {**files, **tokens}.items():
            write_atomic(path / name, content, private=True)
        # The database is created last, because `exists` tests for it.
        Database.create(path / cls.DATABASE_FILE, load_migrations(cls.MIGRATIONS_PACKAGE))
        sync_directory(path)

    @property
    def dashboard_token(self) -> str:
        """The secret that the dashboard and its metrics require. Each access reads its file."""
        path = self.path / _TOKEN_FILE
        if token := read_text(path).strip():
            return token
        raise StorageError(f"{path} is empty", "write a long random token into it")

    @property
    def metrics_token(self) -> str | None:
        """A secret that gives access to the metrics alone, if the directory has one."""
        path = self.path / _METRICS_TOKEN_FILE
        if not path.exists():
            return None
        return read_text(path).strip() or None

    @contextmanager
    def hold_run_lock(self) -> Iterator[None]:
        """Exclude other `run` commands. The system releases the lock if the process dies."""
        lock = FileLock(self.path / LOCK_FILE)
        try:
            lock.acquire(timeout=1)  # `is_running` may hold it briefly.
        except Timeout:
            raise StorageError(
                f"{self.path}: another `run` is using it", "stop that first"
            ) from None
        try:
            remove_stale_temp_files(self.path)
            with self.database.keep_open():
                yield
        finally:
            lock.release()

    def is_running(self) -> bool:
        """Return whether a process holds the run lock."""
        try:
            with FileLock(self.path / LOCK_FILE, timeout=0.1):
                return False
        except Timeout:
            return True

    def get_run_status(self) -> RunStatus:
        """Return the part of `status` that servers and sites share."""
        if not self.is_running():
            return RunStatus(
                running=False, activity="stopped", dashboard_url=None, tunnel_command=None
            )
        port = self.activity.get_dashboard_port()
        return RunStatus(
            running=True,
            activity=self.activity.get_description(),
            dashboard_url=f"http://127.0.0.1:{port}/?token={quote(self.dashboard_token, safe='')}",
            tunnel_command=f"ssh -L {port}:127.0.0.1:{port} {socket.gethostname()}",
        )
