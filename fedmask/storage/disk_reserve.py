"""A file that holds disk space, because SQLite cannot delete rows on a full disk."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

RESERVE_FILE = "disk.reserve"
RESERVE_BYTES = 8 * 2**20

_BLOCK_BYTES = 2**17
_MIN_FREE_BYTES = 2**20  # The reserve does not grow into the last megabyte.
_MAX_DISK_FRACTION = 1 / 8


class DiskReserve:
    """The reserve file of `directory`, and the lock that gives one thread the use of its space."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._path = directory / RESERVE_FILE

    def get_free_bytes(self) -> int:
        """Return the space that is available on the file system, without the reserve."""
        return shutil.disk_usage(self._directory).free

    def is_disk_full(self) -> bool:
        """Return whether too little space is free to rely on any write."""
        return self.get_free_bytes() < _MIN_FREE_BYTES

    def is_locked(self) -> bool:
        """Return whether any thread or process is inside `hold_lock`."""
        with self._lock_directory(shared=True, blocking=False) as is_acquired:
            return not is_acquired

    @contextmanager
    def hold_lock(self) -> Iterator[None]:
        """Wait for the lock, which is not reentrant. The end of the block restores the reserve."""
        with self._lock_directory():
            initial_bytes = self._get_allocated_bytes()
            try:
                yield
            finally:
                self._fill_file(min_bytes=initial_bytes)

    def release_if_needed(self) -> None:
        """Free the reserve if the disk has less than `RESERVE_BYTES`. Call it in `hold_lock`."""
        if self.get_free_bytes() < RESERVE_BYTES:
            self._path.unlink(missing_ok=True)

    def replenish(self) -> None:
        """Create or extend the reserve as far as possible, unless it is complete or in use."""
        if self._get_allocated_bytes() < self._get_target_bytes():
            with self._lock_directory(blocking=False) as is_acquired:
                if is_acquired:
                    self._fill_file(min_bytes=0)

    def _fill_file(self, *, min_bytes: int) -> None:
        allocated_bytes = self._get_allocated_bytes()
        available_bytes = allocated_bytes + self.get_free_bytes() - _MIN_FREE_BYTES
        size_bytes = min(max(min_bytes, available_bytes), self._get_target_bytes())
        if size_bytes - allocated_bytes < _BLOCK_BYTES:
            return
        # Zeros would take no space in a compressing file system, or after a sparse copy.
        block = os.urandom(_BLOCK_BYTES)
        with suppress(OSError), self._path.open("ab", buffering=0) as file:
            self._path.chmod(0o600)
            file.truncate(allocated_bytes)
            for _ in range((size_bytes - allocated_bytes) // _BLOCK_BYTES):
                file.write(block)

    def _get_target_bytes(self) -> int:
        disk_bytes = shutil.disk_usage(self._directory).total
        return min(RESERVE_BYTES, int(_MAX_DISK_FRACTION * disk_bytes))

    def _get_allocated_bytes(self) -> int:
        try:
            return self._path.stat().st_size
        except FileNotFoundError:
            return 0

    @contextmanager
    def _lock_directory(self, *, shared: bool = False, blocking: bool = True) -> Iterator[bool]:
        import fcntl  # noqa: PLC0415 - `simulate` imports this module, and needs nothing of POSIX

        operation = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        if not blocking:
            operation |= fcntl.LOCK_NB
        # A lock on the directory itself needs no file, which a full disk might not allow.
        descriptor = os.open(self._directory, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, operation)
            except BlockingIOError:
                yield False
            else:
                yield True
        finally:
            os.close(descriptor)
