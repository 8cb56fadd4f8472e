"""Size-limited reads, atomic writes and directory listings."""

import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from fedmask.common.errors import DataError

MAX_FILE_BYTES = 512 * 2**20
MAX_SMALL_FILE_BYTES = 16 * 2**20
"""The limit for one image's annotations, a list of class names or an invite."""

_STALE_TEMP_FILE_SECONDS = 600


def read_bytes(path: Path, max_bytes: int = MAX_FILE_BYTES) -> bytes:
    """Read a file, or raise `DataError` if it is larger than `max_bytes`."""
    if path.stat().st_size > max_bytes:
        raise DataError(f"{path}: larger than {max_bytes >> 20} MiB", "split or remove it")
    return path.read_bytes()


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    """Read a UTF-8 file of at most `max_bytes`, with or without a byte-order mark."""
    try:
        return read_bytes(path, max_bytes).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise DataError(f"{path}: not UTF-8 text", "save it as UTF-8") from None


def write_atomic(path: Path, content: bytes | str, *, private: bool = False) -> None:
    """Write a file so that a crash leaves either the old content or the new.

    With `private`, only the owner can ever read the file.
    """
    with open_atomic(path, private=private) as file:
        file.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def open_atomic(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """Yield a temporary file, which replaces `path` if the block succeeds. See `write_atomic`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temp_path = generate_temp_path(path)
    opener = partial(os.open, mode=0o600 if private else 0o666)
    try:
        with open(temp_path, "xb", opener=opener) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temp_path.replace(path)
    except OSError as error:
        if error.filename not in (None, temp_path, str(temp_path)):
            raise  # It concerns another file, which the block has opened.
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        temp_path.unlink(missing_ok=True)


def generate_temp_path(path: Path) -> Path:
    """Return a random sibling of `path`, of the form that `remove_stale_temp_files` deletes."""
    return path.with_name(f".{secrets.token_hex(8)}.part")


def sync_directory(directory: Path) -> None:
    """Make the renames in `directory` durable, before a database row refers to them. POSIX only."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove_stale_temp_files(
    root: Path, *, min_age_seconds: float = _STALE_TEMP_FILE_SECONDS
) -> None:
    """Delete the temporary files of killed writers. A recent file may be in use, and is kept."""
    for temp_path in root.rglob(".*.part"):
        with suppress(FileNotFoundError):
            if time.time() - temp_path.stat().st_mtime >= min_age_seconds:
                temp_path.unlink()


def make_absolute(path: Path) -> Path:
    """Return `path` as an absolute path without `..`. Unlike `resolve`, it keeps symbolic links."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def list_files(
    root: Path,
    *,
    on_hidden: Callable[[Path], None] | None = None,
    on_error: Callable[[OSError], None] | None = None,
) -> list[Path]:
    """List the files below `root` in a fixed order, without hidden files and `__MACOSX`.

    Symbolic links are followed, and each directory is visited once. `on_hidden` is called for each
    hidden file or directory, and `on_error` for each directory that cannot be read.
    """
    files: list[Path] = []
    visited: set[str] = set()
    for directory, subdirectories, names in os.walk(root, onerror=on_error, followlinks=True):
        real_path = os.path.realpath(directory)
        if real_path in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        for name in sorted(subdirectories + names):
            if on_hidden and (name.startswith(".") or name == "__MACOSX"):
                on_hidden(Path(directory, name))
        subdirectories[:] = sorted(
            name for name in subdirectories if not name.startswith(".") and name != "__MACOSX"
        )
        parent = Path(directory)
        files += [parent / name for name in sorted(names) if not name.startswith(".")]
    return files
