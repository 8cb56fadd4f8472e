import shutil
import sqlite3
from contextlib import closing, suppress

import pytest

from fedmask.common.errors import StorageError
from fedmask.storage.database import Database

MIGRATIONS = ["CREATE TABLE items (name TEXT)"]
ADD_COLUMN = "ALTER TABLE items ADD COLUMN size INTEGER DEFAULT 7"


@pytest.fixture
def database(tmp_path):
    database = Database.create(tmp_path / "state.db", MIGRATIONS)
    database.migrate(MIGRATIONS)
    return database


def insert_item(database, name):
    with database.open_transaction() as connection:
        connection.execute("INSERT INTO items (name) VALUES (?)", [name])


def fetch_rows(database, query="SELECT * FROM items"):
    with database.open_snapshot() as connection:
        return [tuple(row) for row in connection.execute(query)]


@pytest.mark.parametrize(
    ("pragma", "value"),
    [("journal_mode", "wal"), ("synchronous", 3), ("secure_delete", 1), ("auto_vacuum", 1)],
)
def test_durability_and_erasure_pragmas(database, pragma, value):
    assert fetch_rows(database, f"PRAGMA {pragma}") == [(value,)]


def test_open_reader_does_not_block_a_writer(database):
    with database.open_snapshot():
        assert fetch_rows(database) == []
        insert_item(Database(database.path, busy_timeout=0), "a")
        assert fetch_rows(database) == []
    assert fetch_rows(database) == [("a",)]


def test_nested_transactions_roll_back_together(database):
    def insert_then_fail():
        with database.open_transaction():
            insert_item(database, "a")
            raise KeyError

    with pytest.raises(KeyError):
        insert_then_fail()
    insert_item(database, "b")
    assert fetch_rows(database) == [("b",)]


def test_snapshot_rejects_writes(database):
    with pytest.raises(StorageError, match="readonly"), database.open_snapshot():
        insert_item(database, "a")


def test_pending_migrations_are_applied_once(database):
    insert_item(database, "a")
    for _ in range(2):
        database.migrate([*MIGRATIONS, ADD_COLUMN])
    assert fetch_rows(database) == [("a", 7)]
    assert fetch_rows(database, "PRAGMA user_version") == [(2,)]


def test_failed_migration_changes_nothing(database):
    insert_item(database, "a")
    with pytest.raises(StorageError, match=database.path.name):
        database.migrate([*MIGRATIONS, ADD_COLUMN, "DELETE FROM items; DROP TABLE missing"])
    assert fetch_rows(database) == [("a",)]
    assert fetch_rows(database, "PRAGMA user_version") == [(1,)]


@pytest.mark.parametrize(("version", "remedy"), [(2, "upgrade"), (0, "restore")])
def test_unknown_version_is_rejected(database, version, remedy):
    with closing(sqlite3.connect(database.path)) as connection:
        connection.execute(f"PRAGMA user_version = {version}")
    with pytest.raises(StorageError) as raised:
        database.migrate(MIGRATIONS)
    assert raised.value.remedy.startswith(remedy)


def test_purge_removes_deleted_rows_from_every_file(database):
    def read_all_files():
        return b"".join(path.read_bytes() for path in database.path.parent.iterdir())

    with database.keep_open():
        insert_item(database, "private value")
        with database.open_snapshot():  # The reader prevents the commit's own checkpoint.
            fetch_rows(database)
            with Database(database.path).open_transaction() as connection:
                connection.execute("DELETE FROM items")
        assert b"private value" in read_all_files()
        database.purge_deleted_rows()
        assert b"private value" not in read_all_files()


def test_database_file_is_complete_after_a_commit(database, tmp_path):
    with database.keep_open():
        insert_item(database, "a")
        assert (tmp_path / "state.db-wal").stat().st_size == 0
        copy = Database(shutil.copy(database.path, tmp_path / "copy.db"))
    assert fetch_rows(copy) == [("a",)]


def test_blocked_purge_is_an_error(database):
    with database.open_snapshot():
        fetch_rows(database)
        writer = Database(database.path, busy_timeout=0)
        insert_item(writer, "a")
        with pytest.raises(StorageError, match="cannot be overwritten"):
            writer.purge_deleted_rows()


def test_copy_includes_the_wal_and_has_no_name(database, tmp_path):
    with database.open_snapshot():  # The reader keeps the next commit in the WAL.
        fetch_rows(database)
        insert_item(Database(database.path), "a")
        with Database(database.path).open_copy() as copy_file:
            assert all(path.name.startswith("state.db") for path in tmp_path.iterdir())
            (tmp_path / "copy.db").write_bytes(copy_file.read())
    assert fetch_rows(Database(tmp_path / "copy.db")) == [("a",)]


def test_damaged_database_is_not_copied(database):
    insert_item(database, "a")
    with database.path.open("r+b") as file:
        file.seek(-4096, 2)
        file.write(bytes(4096))
    with pytest.raises(StorageError, match=r"damaged|malformed"), database.open_copy():
        pass


def test_reused_connection_keeps_nothing_of_its_transaction(database):
    with database.keep_open():
        with database.open_snapshot() as first_connection:
            pass
        insert_item(database, "a")
        insert_item(Database(database.path), "b")
        with database.open_transaction() as connection:
            assert connection is first_connection
            assert connection.execute("PRAGMA busy_timeout").fetchone()[0] > 0
        with suppress(KeyError), database.open_transaction():
            insert_item(database, "rolled back")
            raise KeyError
        assert fetch_rows(database) == [("a",), ("b",)]
    assert not database.path.with_name("state.db-wal").exists()
