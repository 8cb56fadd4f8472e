import random
import subprocess

import pytest

from fedmask.storage.database import Database
from fedmask.storage.page_slack import overwrite_page_slack

MIGRATIONS = ["CREATE TABLE items (content BLOB)"]
MARKER_BYTES = 16


@pytest.fixture
def database(tmp_path):
    database = Database.create(tmp_path / "state.db", MIGRATIONS)
    database.migrate(MIGRATIONS)
    with database.keep_open():
        yield database


def count_remnants(database, values):
    content = subprocess.check_output(["cat", database.path])  # Closing it here would unlock it.
    return sum(value[:MARKER_BYTES] in content for value in values)


def test_rows_that_secure_delete_misses_are_overwritten(database):
    remnant_count = 0
    for seed in (0, 14, 27, 40):  # With these, rebalancing leaves copies of rows.
        rng = random.Random(seed)
        values = [rng.randbytes(MARKER_BYTES) * rng.randrange(2, 100) for _ in range(200)]
        indices = rng.sample(range(200), 150)
        deleted = [values[index] for index in indices]
        with database.open_transaction() as connection:
            connection.execute("DELETE FROM items")
            connection.executemany("INSERT INTO items VALUES (?)", zip(values))
            connection.executemany("DELETE FROM items WHERE rowid = ? + 1", zip(indices))
        remnant_count += count_remnants(database, deleted)

        overwrite_page_slack(Database(database.path))
        assert count_remnants(database, deleted) == 0

        # This idle connection had the old pages in its cache, and must not write them back.
        with database.open_transaction() as connection:
            kept = [row["content"] for row in connection.execute("SELECT content FROM items")]
            connection.execute("UPDATE items SET content = randomblob(length(content))")
        assert kept == [value for value in values if value not in deleted]
        assert count_remnants(database, deleted) == 0
        assert database.is_intact()
    assert remnant_count > 0


def test_deferred_deletion_is_completed_by_the_purge(database):
    value = random.Random(0).randbytes(MARKER_BYTES) * 50_000
    with database.open_transaction() as connection:
        connection.executemany("INSERT INTO items VALUES (?)", [[value], [bytes(100_000)]])
    with database.open_deferred_deletion() as connection:
        connection.execute("DELETE FROM items WHERE rowid = 1")
    assert count_remnants(database, [value]) == 1
    database.purge_deleted_rows()
    assert count_remnants(database, [value]) == 0
    with database.open_snapshot() as connection:
        assert connection.execute("PRAGMA auto_vacuum").fetchone()[0] == 1
        assert connection.execute("PRAGMA secure_delete").fetchone()[0] == 1
    assert database.is_intact()
