"""A backup file: named members in an encrypted stream.

Each member is the length of its name, the length of its content, the name and the content. There
are no links, modes or compression, so extraction writes only regular files, and never more bytes
than the archive has.
"""

import os
import shutil
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from fedmask.common.errors import DataError, StorageError
from fedmask.common.filesystem import open_atomic, sync_directory
from fedmask.storage.encrypted_stream import (
    CHUNK_BYTES,
    SIGNATURE,
    EncryptedReader,
    EncryptedWriter,
)

MAX_MEMBERS = 10_000

_MEMBER_HEADER = struct.Struct(">HQ")


class ArchiveWriter:
    """Appends members to an archive. See `create_archive`."""

    def __init__(self, stream: EncryptedWriter) -> None:
        self._stream = stream
        self._member_count = 0

    def add_member(self, name: PurePosixPath, file: BinaryIO) -> None:
        """Store all of the seekable `file`, without what is appended to it meanwhile."""
        self._member_count += 1
        if self._member_count > MAX_MEMBERS:
            raise StorageError(
                f"{name}: a backup holds at most {MAX_MEMBERS:,} files",
                "move your own files out of the directory",
            )
        remaining_bytes = file.seek(0, os.SEEK_END)
        file.seek(0)
        encoded_name = os.fsencode(name)
        self._stream.write(_MEMBER_HEADER.pack(len(encoded_name), remaining_bytes) + encoded_name)
        while remaining_bytes:
            block = file.read(min(remaining_bytes, CHUNK_BYTES))
            if not block:
                raise StorageError(f"{name}: was truncated during the backup", "repeat the command")
            self._stream.write(block)
            remaining_bytes -= len(block)


@dataclass(frozen=True)
class ArchiveMember:
    """A member whose content must be consumed, by one method, before the next member is read.

    Attributes:
        name: A relative path without `..`.
        size_bytes: The length of its content.
    """

    name: PurePosixPath
    size_bytes: int
    _stream: EncryptedReader

    def read_bytes(self, max_bytes: int) -> bytes:
        """Return the content, or raise `DataError` if it is longer than `max_bytes`."""
        if self.size_bytes > max_bytes:
            raise DataError(f"the backup's {self.name} is larger than {max_bytes} bytes")
        return self._stream.read_exactly(self.size_bytes)

    def extract_to(self, path: Path) -> None:
        """Write the content durably to `path`, which only its owner can read."""
        path.parent.mkdir(parents=True, exist_ok=True)
        free_bytes = shutil.disk_usage(path.parent).free
        if self.size_bytes > free_bytes:
            raise StorageError(
                f"the backup's {self.name} has {self.size_bytes:,} bytes, but {free_bytes:,} are "
                "free",
                "free disk space, or choose another directory",
            )
        with open_atomic(path, private=True) as file:
            for offset in range(0, self.size_bytes, CHUNK_BYTES):
                file.write(self._stream.read_exactly(min(self.size_bytes - offset, CHUNK_BYTES)))
        sync_directory(path.parent)


def check_archive_path(path: Path) -> None:
    """Raise `StorageError` if writing an archive to `path` would replace anything but a backup."""
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(SIGNATURE)) in (SIGNATURE, b""):
                return
    raise StorageError(f"{path}: exists and is not a fedmask backup", "choose another file name")


@contextmanager
def create_archive(path: Path, passphrase: str) -> Iterator[ArchiveWriter]:
    """Write an archive. It replaces `path` only if the block succeeds."""
    with open_atomic(path, private=True) as file:
        stream = EncryptedWriter(file, passphrase)
        yield ArchiveWriter(stream)
        stream.finish()
    sync_directory(path.parent)


def read_archive(path: Path, passphrase: str) -> Iterator[ArchiveMember]:
    """Yield the members in order. The archive is known to be complete once the iteration ends.

    Raises:
        DataError: `path` is not an intact archive, or `passphrase` is wrong.
    """
    names: set[PurePosixPath] = set()
    with path.open("rb") as file:
        stream = EncryptedReader(file, passphrase, path)
        while not stream.is_at_end():
            name_bytes, size_bytes = _MEMBER_HEADER.unpack(stream.read_exactly(_MEMBER_HEADER.size))
            name = PurePosixPath(os.fsdecode(stream.read_exactly(name_bytes)))
            if not _is_safe_name(name) or name in names:
                raise DataError(f"{path}: has the invalid or repeated member name '{name}'")
            names.add(name)
            if len(names) > MAX_MEMBERS:
                raise DataError(f"{path}: has more than {MAX_MEMBERS:,} members")
            yield ArchiveMember(name, size_bytes, stream)


def _is_safe_name(name: PurePosixPath) -> bool:
    is_relative = bool(name.parts) and not name.is_absolute()
    return is_relative and ".." not in name.parts and "\0" not in str(name)
