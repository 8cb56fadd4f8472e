"""The user's cache directory, and the keys and eviction of its entries."""

import hashlib
import os
import time
from collections.abc import Sequence
from pathlib import Path

from fedmask.common.errors import ConfigError
from fedmask.common.filesystem import remove_stale_temp_files

_PACKAGE_DIRECTORY = Path(__file__).parents[1]


def find_cache_directory(name: str, variable: str) -> Path | None:
    """Return `name` in `$variable`, `$XDG_CACHE_HOME/fedmask` or `~/.cache/fedmask`.

    The result is None if the environment variable is `off`, or if the user has no home.
    """
    if value := os.environ.get(variable):
        if value != "off" and not Path(value).is_absolute():
            raise ConfigError(f"{variable}={value}: expected an absolute path, or off")
        return None if value == "off" else Path(value, name)
    for cache_home in (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")):  # noqa: PTH111 - it cannot raise
        if Path(cache_home).is_absolute():
            return Path(cache_home, "fedmask", name)
    return None


def compute_source_digest(patterns: Sequence[str]) -> bytes:
    """Digest the files of `fedmask/` that match the glob `patterns`, as a part of a cache key."""
    digest = hashlib.sha256()
    for pattern in patterns:
        for source_path in sorted(_PACKAGE_DIRECTORY.glob(pattern)):
            digest.update(source_path.read_bytes())
    return digest.digest()


def evict_entries(directory: Path, suffix: str, max_bytes: int, max_unused_seconds: float) -> None:
    """Keep the most recently used files with `suffix` that fit in `max_bytes` and are not expired.

    A reader marks an entry as used by updating its modification time.
    """
    remove_stale_temp_files(directory)
    statuses = {path: path.stat() for path in directory.glob(f"*{suffix}")}
    total_bytes = 0
    for path, status in sorted(statuses.items(), key=lambda item: -item[1].st_mtime):
        total_bytes += status.st_size
        if total_bytes > max_bytes or time.time() - status.st_mtime > max_unused_seconds:
            path.unlink(missing_ok=True)
