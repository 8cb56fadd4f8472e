"""Numbered schema migrations. SQLite's `user_version` holds the last number applied."""

import sqlite3
from collections.abc import Sequence
from importlib.resources import files


def load_migrations(package: str) -> list[str]:
    """Read the SQL scripts `migrations/0001_NAME.sql`, `0002_NAME.sql`, ... of `package`."""
    directory = files(package) / "migrations"
    names = sorted(file.name for file in directory.iterdir() if file.name.endswith(".sql"))
    for version, name in enumerate(names, 1):
        if not name.startswith(f"{version:04}_"):
            raise ValueError(f"{package}: expected migration {version:04}, found {name}")
    return [(directory / name).read_text(encoding="utf-8") for name in names]


def get_schema_version(connection: sqlite3.Connection) -> int:
    """Return the number of the last migration applied, or 0 for an empty database."""
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def apply_migrations(connection: sqlite3.Connection, migrations: Sequence[str]) -> None:
    """Apply the pending migrations. The caller's transaction, if any, makes them atomic."""
    current_version = get_schema_version(connection)
    for version, script in enumerate(migrations[current_version:], current_version + 1):
        connection.executescript(script)
        connection.execute(f"PRAGMA user_version = {version}")
