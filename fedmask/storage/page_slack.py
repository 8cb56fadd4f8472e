"""Overwriting the unallocated space inside the pages of an SQLite database.

When SQLite rebalances a B-tree, it can leave a stale copy of a moved row between a page's cell
pointers and its cells. `PRAGMA secure_delete` does not know of that copy when the row is deleted,
and `VACUUM` needs free space for a whole database. The layout is in section 1.6 of
https://www.sqlite.org/fileformat2.html.
"""

import os
import struct
from functools import cache
from pathlib import Path

from fedmask.common.errors import StorageError
from fedmask.storage.database import Database
from fedmask.storage.migrations import get_schema_version

_CHUNK_BYTES = 8 * 2**20  # A multiple of every page size. Writers wait for one chunk at most.
_MAX_ATTEMPTS = 100

# Any other page starts with an interior page's type, a pointer map's entry type (1 to 5), or the
# high byte of a page number, which is below 10 in a database of less than 600 GB.
_LEAF_PAGE_TYPES = (0x0A, 0x0D)
_LEAF_HEADER = struct.Struct(">3xHHx")  # the number of cells, and the offset of the first
_CELL_POINTER_BYTES = 2


def overwrite_page_slack(database: Database) -> None:
    """Purge the deleted rows, and zero the unallocated space of all leaf pages.

    It reads the whole file. No byte that SQLite uses changes, so an interruption is harmless.

    Raises:
        StorageError: Other programs keep the WAL in use.
    """
    database.purge_deleted_rows()
    file_status = database.path.stat()
    descriptor = _open_permanently(database.path, file_status.st_dev, file_status.st_ino)
    # Auto-vacuum moves pages toward the start, so none escapes a scan in the same direction.
    for offset in reversed(range(0, file_status.st_size, _CHUNK_BYTES)):
        for _ in range(_MAX_ATTEMPTS):
            if _try_overwrite_chunk(database, descriptor, offset):
                break
            database.purge_deleted_rows()
        else:
            raise StorageError(
                f"{database.path}: deleted rows cannot be overwritten while it is written nonstop",
                "stop `run`, and repeat the command",
            )
    database.purge_deleted_rows()


def _try_overwrite_chunk(database: Database, descriptor: int, offset: int) -> bool:
    """Return False without a change if the WAL has pages, which would replace those in the file."""
    with database.open_transaction() as connection:
        wal_path = Path(f"{database.path.resolve()}-wal")
        if wal_path.exists() and wal_path.stat().st_size:
            return False
        (page_bytes,) = connection.execute("PRAGMA page_size").fetchone()
        chunk = os.pread(descriptor, _CHUNK_BYTES, offset)
        is_changed = False
        for page_start in range(0, len(chunk), page_bytes):
            if chunk[page_start] in _LEAF_PAGE_TYPES:
                page = chunk[page_start : page_start + page_bytes]
                slack = _find_slack(page)
                if page[slack.start : slack.stop] != bytes(len(slack)):
                    os.pwrite(descriptor, bytes(len(slack)), offset + page_start + slack.start)
                    is_changed = True
        if is_changed:
            os.fsync(descriptor)
            # Any commit makes the other connections drop their cached copies of these pages.
            connection.execute(f"PRAGMA user_version = {get_schema_version(connection)}")
    return True


def _find_slack(page: bytes) -> range:
    """Return a leaf page's unallocated offsets, or none if a damaged header contradicts a cell."""
    cell_count, content_start = _LEAF_HEADER.unpack_from(page)
    slack = range(_LEAF_HEADER.size + _CELL_POINTER_BYTES * cell_count, content_start)
    if not slack or slack.stop > len(page):
        return range(0)
    cell_offsets = struct.unpack_from(f">{cell_count}H", page, _LEAF_HEADER.size)
    return slack if min(cell_offsets, default=len(page)) >= slack.stop else range(0)


@cache
def _open_permanently(path: Path, _device: int, _inode: int) -> int:
    """Open a file for the life of the process: closing it would release SQLite's POSIX locks."""
    return os.open(path, os.O_RDWR)
