"""Rebuilding an SQLite database whose pages are damaged, from the rows that can be read."""

import sqlite3
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import closing

from fedmask.storage.database import DamagedDatabaseError, Database
from fedmask.storage.migrations import get_schema_version


def rebuild_database(
    database: Database,
    expendable_tables: Collection[str],
    record_losses: Callable[[sqlite3.Connection, Counter[str]], None],
) -> None:
    """Replace the content of `database` with its readable rows, completely or not at all.

    It needs free space for two copies of the database.

    Args:
        database: A database that no other connection has open.
        expendable_tables: The rowid tables whose unreadable rows may be dropped.
        record_losses: Is called with the new database, before it replaces the old one, and with
            the number of rows of each table that were unreadable. That is an estimate if a
            damaged page held several rows.

    Raises:
        DamagedDatabaseError: Another table is unreadable.
        StorageError: The database is in use, or the disk is full.
    """
    with database.connect_exclusively() as source, database.open_unlinked_file() as (target, _):
        target.execute("PRAGMA auto_vacuum = FULL")
        target.execute(f"PRAGMA user_version = {get_schema_version(source)}")
        schema = source.execute(
            "SELECT type, name, sql FROM sqlite_schema WHERE name NOT LIKE 'sqlite_%' "
            "ORDER BY type != 'table'"
        ).fetchall()
        lost_row_counts: Counter[str] = Counter()
        target.execute("BEGIN")
        for object_type, name, sql in schema:
            target.execute(sql)
            if object_type == "table" and not _try_copy_table(source, target, name):
                if name not in expendable_tables:
                    raise DamagedDatabaseError(database.path, f"the table {name} is unreadable")
                lost_row_counts[name] = _copy_readable_rows(source, target, name)
        # AUTOINCREMENT must never reuse the ID of a deleted row.
        if _has_table(source, "sqlite_sequence"):
            target.execute("DELETE FROM sqlite_sequence")
            if not _try_copy_table(source, target, "sqlite_sequence"):
                raise DamagedDatabaseError(database.path, "its ID counters are unreadable")
        _resolve_dangling_references(target)
        record_losses(target, lost_row_counts)
        target.execute("COMMIT")
        target.backup(source)


def _try_copy_table(source: sqlite3.Connection, target: sqlite3.Connection, table: str) -> bool:
    select, insert = _build_copy_statements(source, table)
    try:
        with closing(source.execute(select)) as rows:
            target.executemany(insert, rows)
    except sqlite3.DatabaseError as error:
        _raise_unless_damage(error)
        return False
    return True


def _copy_readable_rows(source: sqlite3.Connection, target: sqlite3.Connection, table: str) -> int:
    """Look up each possible rowid, since a scan ends at damage. Return the number of failures."""
    select, insert = _build_copy_statements(source, table)
    target.execute(f"DELETE FROM {table}")  # noqa: S608 - a name from the schema
    try:
        max_rowid = _get_max_rowid(source, table)
    except sqlite3.DatabaseError as error:
        _raise_unless_damage(error)
        max_rowid = 1  # The table is dropped, except for a readable first row.
    lost_row_count = 0
    for rowid in range(1, max_rowid + 1):
        try:
            target.executemany(insert, source.execute(f"{select} WHERE rowid = ?", [rowid]))
        except sqlite3.DatabaseError as error:
            _raise_unless_damage(error)
            lost_row_count += 1
    return lost_row_count


def _get_max_rowid(connection: sqlite3.Connection, table: str) -> int:
    query = "SELECT seq FROM sqlite_sequence WHERE name = ?"
    if _has_table(connection, "sqlite_sequence") and (
        row := connection.execute(query, [table]).fetchone()
    ):
        return int(row[0])
    return int(connection.execute(f"SELECT max(rowid) FROM {table}").fetchone()[0] or 0)  # noqa: S608


def _build_copy_statements(connection: sqlite3.Connection, table: str) -> tuple[str, str]:
    """Return a SELECT and an INSERT for the stored columns of `table`, including any rowid."""
    columns = [f'"{row["name"]}"' for row in connection.execute(f"PRAGMA table_info({table})")]
    if not connection.execute(f"PRAGMA table_list({table})").fetchone()["wr"]:
        columns.append("rowid")
    names = ", ".join(columns)
    placeholders = ", ".join("?" * len(columns))
    return (
        f"SELECT {names} FROM {table} NOT INDEXED",  # noqa: S608 - names from the schema
        f"INSERT INTO {table} ({names}) VALUES ({placeholders})",  # noqa: S608
    )


def _resolve_dangling_references(connection: sqlite3.Connection) -> None:
    """Apply each foreign key's ON DELETE action to the rows whose parent was lost."""
    violations = connection.execute("PRAGMA foreign_key_check").fetchall()
    for table, rowid, _, key_index in violations:
        column, action = connection.execute(
            'SELECT "from", on_delete FROM pragma_foreign_key_list(?) WHERE id = ?',
            [table, key_index],
        ).fetchone()
        statement = f"DELETE FROM {table}"  # noqa: S608 - names from the schema
        if action == "SET NULL":
            statement = f"UPDATE {table} SET {column} = NULL"  # noqa: S608
        connection.execute(f"{statement} WHERE rowid = ?", [rowid])


def _has_table(connection: sqlite3.Connection, table: str) -> bool:
    query = "SELECT 1 FROM sqlite_schema WHERE name = ?"
    return connection.execute(query, [table]).fetchone() is not None


def _raise_unless_damage(error: sqlite3.DatabaseError) -> None:
    """Propagate a full disk or an I/O error, which must not be taken for a lost row."""
    if isinstance(error, sqlite3.OperationalError):
        raise error
