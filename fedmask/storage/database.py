"""An SQLite database that several threads and processes share."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self

from tenacity import RetryError, Retrying, retry_if_result, stop_after_delay, wait_fixed

from fedmask.common.errors import StorageError
from fedmask.common.filesystem import generate_temp_path, write_atomic
from fedmask.storage.migrations import apply_migrations, get_schema_version

_BUSY_TIMEOUT_SECONDS = 30.0
_CHECKPOINT_RETRY_SECONDS = 0.05
_CONNECTION_PRAGMAS = """
    PRAGMA foreign_keys = ON;
    PRAGMA secure_delete = ON;
    PRAGMA synchronous = EXTRA;
    PRAGMA fullfsync = ON;
    PRAGMA temp_store = MEMORY;
"""
_MAX_IDLE_CONNECTIONS = 4
_COPY_PRAGMAS = "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF"
_INCREMENTAL_AUTO_VACUUM = 2
_VACUUM_STEP = "PRAGMA incremental_vacuum(32)"
_PRIMARY_CODE_MASK = 0xFF


class DamagedDatabaseError(StorageError):
    """The structure of a database file is damaged."""

    def __init__(self, path: Path, detail: str) -> None:
        super().__init__(
            f"{path}: is damaged: {detail}",
            "restore it from a backup, unless a site's `run` rebuilds it at its next start",
        )


class Database:
    """A database in WAL mode: readers never block a writer, and a commit survives a power loss.

    A commit also empties the WAL unless a reader is active. After a crash there is then normally no
    WAL to lose when the database file is copied, or to replay onto a restored one.

    Each outermost transaction has its own connection. A transaction that is opened inside
    another, on the same thread, joins it, so that calls to several repositories commit together.
    """

    def __init__(self, path: Path, *, busy_timeout: float = _BUSY_TIMEOUT_SECONDS) -> None:
        self.path = path
        self._busy_timeout = busy_timeout
        self._thread_state = threading.local()
        self._idle_connections: list[sqlite3.Connection] | None = None  # A list in `keep_open`.
        self._idle_lock = threading.Lock()

    @classmethod
    def create(cls, path: Path, migrations: Sequence[str]) -> Self:
        """Create a database with the latest schema. The file appears only when it is complete."""
        with closing(sqlite3.connect(":memory:", autocommit=True)) as connection:
            connection.execute("PRAGMA auto_vacuum = FULL")
            apply_migrations(connection, migrations)
            write_atomic(path, connection.serialize(), private=True)
        return cls(path)

    def migrate(self, migrations: Sequence[str]) -> None:
        """Switch to WAL mode and apply the pending `migrations`, all or none.

        Raises:
            StorageError: The database is damaged, or a newer fedmask has migrated it.
        """
        with self._connect() as connection:
            version = get_schema_version(connection)
            if not 1 <= version <= len(migrations):
                raise StorageError(
                    f"{self.path}: has format version {version}, expected {len(migrations)}",
                    "upgrade fedmask" if version > len(migrations) else "restore it from a backup",
                )
            # The switch fails on a full disk or beside another writer; the next call repeats it.
            with suppress(sqlite3.OperationalError):
                connection.execute("PRAGMA journal_mode = WAL")
        if version < len(migrations):
            with self.open_transaction() as connection:
                apply_migrations(connection, migrations)

    def open_transaction(self) -> AbstractContextManager[sqlite3.Connection]:
        """Take the write lock. Commit at the end of the block, or roll back if it raises."""
        return self._begin("BEGIN IMMEDIATE")

    def open_snapshot(self) -> AbstractContextManager[sqlite3.Connection]:
        """Open a read-only transaction, whose queries all see the same state."""
        return self._begin("PRAGMA query_only = ON; BEGIN")

    @contextmanager
    def open_deferred_deletion(self) -> Iterator[sqlite3.Connection]:
        """Open a transaction that deletes large values without needing as much free space.

        Their pages keep their content until `purge_deleted_rows`, which must follow.
        """
        with self._connect() as connection:
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
        with self.open_transaction() as connection:
            connection.execute("PRAGMA secure_delete = FAST")
            yield connection
            connection.execute("PRAGMA secure_delete = ON")

    @contextmanager
    def keep_open(self) -> Iterator[None]:
        """Reuse connections, so that no transaction rebuilds the WAL or parses the schema."""
        with ExitStack() as stack:
            # This is an optimization, so it must not fall back to exclusive mode on a full disk.
            with suppress(sqlite3.OperationalError):
                stack.enter_context(closing(self._open_connection("NORMAL")))
                self._set_idle_connections([])
                stack.callback(self._set_idle_connections, None)
            yield

    def purge_deleted_rows(self) -> None:
        """Overwrite deleted rows in the database file, and drop their copies from the WAL.

        Call it after an erasure has been committed. It waits for readers of older snapshots.
        """
        retrying = Retrying(
            retry=retry_if_result(lambda is_complete: not is_complete),
            wait=wait_fixed(_CHECKPOINT_RETRY_SECONDS),
            stop=stop_after_delay(self._busy_timeout),
        )
        try:
            with self._connect() as connection:
                retrying(_try_checkpoint, connection)
                if _get_pragma(connection, "auto_vacuum") == _INCREMENTAL_AUTO_VACUUM:
                    while _get_pragma(connection, "freelist_count"):
                        self._run_script(connection, _VACUUM_STEP)
                        retrying(_try_checkpoint, connection)
                    self._run_script(connection, "PRAGMA auto_vacuum = FULL")
                    retrying(_try_checkpoint, connection)
        except RetryError:
            raise StorageError(
                f"{self.path}: deleted rows cannot be overwritten while another program reads them",
                "close that program, and repeat the command",
            ) from None

    @contextmanager
    def open_copy(self) -> Iterator[BinaryIO]:
        """Yield a consistent copy of the database as a file. Writers are not blocked.

        The copy is on the database's file system, and is unlinked before it is filled, so that a
        killed process leaves no rows that an erasure would miss.

        Raises:
            StorageError: The database is damaged, or the disk has no space for the copy.
        """
        with ExitStack() as stack:
            with self.open_snapshot() as connection:
                if connection.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
                    raise DamagedDatabaseError(self.path, "it fails SQLite's integrity check")
                copy_connection, copy_file = stack.enter_context(self.open_unlinked_file())
                connection.backup(copy_connection)
                copy_connection.close()
            yield copy_file

    @contextmanager
    def open_unlinked_file(self) -> Iterator[tuple[sqlite3.Connection, BinaryIO]]:
        """Yield an empty database without a journal or a name on this file system, and its file."""
        temp_path = generate_temp_path(self.path)
        with temp_path.open("xb+") as file:
            try:
                connection = sqlite3.connect(temp_path, autocommit=True)
            finally:
                temp_path.unlink()
            with closing(connection):
                connection.executescript(_COPY_PRAGMAS)
                yield connection, file

    @contextmanager
    def connect_exclusively(self) -> Iterator[sqlite3.Connection]:
        """Yield a connection outside any transaction, once no other connection is open."""
        with self._convert_errors(), closing(self._open_connection("EXCLUSIVE")) as connection:
            connection.executescript("BEGIN EXCLUSIVE; COMMIT")
            yield connection

    def is_intact(self) -> bool:
        """Return whether all pages, indexes and constraints pass SQLite's integrity check."""
        try:
            with self.open_snapshot() as connection:
                return bool(connection.execute("PRAGMA integrity_check(1)").fetchone()[0] == "ok")
        except DamagedDatabaseError:
            return False

    def get_size_bytes(self) -> int:
        """Return the size of the database, including committed pages that are still in the WAL."""
        with self.open_snapshot() as connection:
            query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            return int(connection.execute(query).fetchone()[0])

    @contextmanager
    def _begin(self, begin_script: str) -> Iterator[sqlite3.Connection]:
        if outer_connection := getattr(self._thread_state, "connection", None):
            yield outer_connection
            return
        # Closing a connection rolls back its open transaction.
        with self._connect() as connection:
            connection.executescript(begin_script)
            initial_changes = connection.total_changes
            self._thread_state.connection = connection
            try:
                yield connection
            finally:
                self._thread_state.connection = None
            connection.execute("COMMIT")
            if connection.total_changes > initial_changes:
                # The commit is durable already, so a full disk must not be reported as its failure.
                with suppress(sqlite3.OperationalError):
                    _try_checkpoint(connection)

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        with self._convert_errors():
            is_reusable = True
            try:
                connection = self._take_idle_connection() or self._open_connection("NORMAL")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_IOERR_SHMSIZE:
                    raise
                # A full disk has no space for the WAL index. Exclusive mode keeps it in memory.
                connection = self._open_connection("EXCLUSIVE")
                is_reusable = False
            with ExitStack() as cleanup:
                cleanup.enter_context(closing(connection))
                yield connection
                if is_reusable and self._store_idle_connection(connection):
                    cleanup.pop_all()

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0) & _PRIMARY_CODE_MASK
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise DamagedDatabaseError(self.path, str(error)) from None
            remedy = "free disk space" if code == sqlite3.SQLITE_FULL else None
            raise StorageError(f"{self.path}: {error}", remedy) from None

    def _run_script(self, connection: sqlite3.Connection, script: str) -> None:
        """Run `script` with the busy timeout, which `_try_checkpoint` sets to 0."""
        timeout_ms = round(1000 * self._busy_timeout)
        connection.executescript(f"PRAGMA busy_timeout = {timeout_ms}; {script}")

    def _set_idle_connections(self, connections: list[sqlite3.Connection] | None) -> None:
        with self._idle_lock:
            for connection in self._idle_connections or []:
                connection.close()
            self._idle_connections = connections

    def _take_idle_connection(self) -> sqlite3.Connection | None:
        with self._idle_lock:
            return self._idle_connections.pop() if self._idle_connections else None

    def _store_idle_connection(self, connection: sqlite3.Connection) -> bool:
        """Reset what a transaction changes, and keep `connection` if there is capacity."""
        with self._idle_lock:
            idle = self._idle_connections
            if idle is None or len(idle) == _MAX_IDLE_CONNECTIONS:
                return False
            self._run_script(connection, "PRAGMA query_only = OFF")
            idle.append(connection)
            return True

    def _open_connection(self, locking_mode: str) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self.path, timeout=self._busy_timeout, autocommit=True, check_same_thread=False
        )
        try:
            connection.row_factory = sqlite3.Row
            connection.text_factory = _decode_text
            connection.execute(f"PRAGMA locking_mode = {locking_mode}")
            connection.executescript(_CONNECTION_PRAGMAS)
        except sqlite3.DatabaseError:
            connection.close()
            raise
        return connection


def _decode_text(value: bytes) -> str:
    """Decode a text column, so that one damaged byte does not fail a query for all rows."""
    return value.decode(errors="replace")


def _get_pragma(connection: sqlite3.Connection, name: str) -> int:
    return int(connection.execute(f"PRAGMA {name}").fetchone()[0])


def _try_checkpoint(connection: sqlite3.Connection) -> bool:
    """Move the WAL into the database file and truncate it. Return False if that would block."""
    # SQLite's busy handler would hold the write lock for as long as it waits for a reader.
    connection.execute("PRAGMA busy_timeout = 0")
    return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()["busy"]


class Repository:
    """Base class of the classes that own a group of tables. No other code contains SQL."""

    def __init__(self, database: Database) -> None:
        self._database = database
