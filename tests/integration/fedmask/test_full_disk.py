import sys

from tests.helpers.small_disk import run_with_small_disk

PROGRAM = """
import sys
from contextlib import suppress
from pathlib import Path
from fedmask.storage.database import Database

migrations = ["CREATE TABLE items (name); INSERT INTO items VALUES ('stored')"]
database = Database.create(Path(sys.argv[1], "state.db"), migrations)
database.migrate(migrations)
with suppress(OSError):
    Path(sys.argv[1], "filler").write_bytes(bytes(2**21))
database = Database(database.path, busy_timeout=0)
database.migrate(migrations)
with database.keep_open(), database.open_snapshot() as connection:
    print(connection.execute("SELECT name FROM items").fetchone()[0])
"""


def test_database_is_readable_on_a_full_disk(tmp_path):
    command = [sys.executable, "-c", PROGRAM, tmp_path]
    assert run_with_small_disk(tmp_path, 1, command) == "stored\n"
