"""A byte stream that is encrypted under a passphrase, and is written and read in constant memory.

The header is a signature, a format version, a salt, and an authentication tag over those, which
distinguishes a wrong passphrase from damaged content. The key is Argon2id's output, with the
second recommended parameters of RFC 9106. They are fixed, so a file cannot demand resources.

AES-256-GCM chunks follow. As in STREAM (Hoang, Reyhanitabar, Rogaway and Vizár 2015), a nonce is
the chunk's index and a flag for the last chunk, so reordering and truncation are detected. Only
the last chunk is shorter than `CHUNK_BYTES`, and it may be empty.
"""

import secrets
import struct
import unicodedata
from itertools import count
from pathlib import Path
from typing import BinaryIO

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.argon2 import Argon2id

from fedmask.common.errors import DataError
from fedmask.crypto.encryption import KEY_BYTES

SIGNATURE = b"fedmask backup\n"
CHUNK_BYTES = 2**16

_FORMAT_VERSION = 1
_SALT_BYTES = 16
_TAG_BYTES = 16
_HEADER = struct.Struct(f">{len(SIGNATURE)}sB{_SALT_BYTES}s")
_NONCE = struct.Struct(">3xQ?")


class PassphraseError(DataError):
    """The passphrase does not decrypt the stream's header."""


class DamagedStreamError(DataError):
    """The stream was truncated, extended or modified."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path}: truncated or damaged", "copy it again, or use another backup")


class EncryptedWriter:
    """Encrypts to a buffered `file`. The stream is invalid until `finish` has been called."""

    def __init__(self, file: BinaryIO, passphrase: str) -> None:
        salt = secrets.token_bytes(_SALT_BYTES)
        header = _HEADER.pack(SIGNATURE, _FORMAT_VERSION, salt)
        self._file = file
        self._cipher = _derive_cipher(passphrase, salt)
        self._chunk_indices = count()
        self._buffer = bytearray()
        file.write(header)
        self._write_chunk(b"", associated_data=header)

    def write(self, plaintext: bytes) -> None:
        """Append `plaintext` to the stream."""
        self._buffer += plaintext
        while len(self._buffer) >= CHUNK_BYTES:
            self._write_chunk(self._buffer[:CHUNK_BYTES])
            del self._buffer[:CHUNK_BYTES]

    def finish(self) -> None:
        """Write the last chunk."""
        self._write_chunk(self._buffer, is_last=True)

    def _write_chunk(
        self, plaintext: bytes | bytearray, *, is_last: bool = False, associated_data: bytes = b""
    ) -> None:
        nonce = _NONCE.pack(next(self._chunk_indices), is_last)
        self._file.write(self._cipher.encrypt(nonce, plaintext, associated_data))


class EncryptedReader:
    """Decrypts a buffered `file`, and returns only authenticated bytes. Errors name `path`.

    Raises:
        DataError: `file` is not an encrypted stream of a supported version.
        PassphraseError: `passphrase` is wrong.
    """

    def __init__(self, file: BinaryIO, passphrase: str, path: Path) -> None:
        header = file.read(_HEADER.size)
        tag = file.read(_TAG_BYTES)
        if not header.startswith(SIGNATURE):
            raise DataError(f"{path}: not a fedmask backup", "pass the file that `backup` wrote")
        if len(tag) < _TAG_BYTES:
            raise DamagedStreamError(path)
        _, version, salt = _HEADER.unpack(header)
        if version != _FORMAT_VERSION:
            raise DataError(
                f"{path}: has format version {version}, expected {_FORMAT_VERSION}",
                "upgrade fedmask, or copy the file again",
            )
        self._file = file
        self._path = path
        self._cipher = _derive_cipher(passphrase, salt)
        self._chunk_indices = count()
        self._buffer = bytearray()
        self._has_read_last_chunk = False
        try:
            self._cipher.decrypt(_NONCE.pack(next(self._chunk_indices), False), tag, header)
        except InvalidTag:
            raise PassphraseError(
                f"{path}: wrong passphrase, or a damaged header",
                "give the passphrase that `backup` was given",
            ) from None

    def read_exactly(self, byte_count: int) -> bytes:
        """Return the next `byte_count` bytes, or raise `DamagedStreamError`."""
        self._fill_buffer(byte_count)
        if len(self._buffer) < byte_count:
            raise DamagedStreamError(self._path)
        plaintext = bytes(self._buffer[:byte_count])
        del self._buffer[:byte_count]
        return plaintext

    def is_at_end(self) -> bool:
        """Return whether all bytes have been read, and the end of the stream is authentic."""
        self._fill_buffer(1)
        return not self._buffer

    def _fill_buffer(self, byte_count: int) -> None:
        while len(self._buffer) < byte_count and not self._has_read_last_chunk:
            ciphertext = self._file.read(CHUNK_BYTES + _TAG_BYTES)
            is_last = len(ciphertext) < CHUNK_BYTES + _TAG_BYTES
            nonce = _NONCE.pack(next(self._chunk_indices), is_last)
            try:
                self._buffer += self._cipher.decrypt(nonce, ciphertext, b"")
            except InvalidTag:
                raise DamagedStreamError(self._path) from None
            self._has_read_last_chunk = is_last


def _derive_cipher(passphrase: str, salt: bytes) -> AESGCM:
    # Keyboards and editors differ in whether they compose accented characters.
    secret = unicodedata.normalize("NFC", passphrase).encode(errors="surrogateescape")
    kdf = Argon2id(salt=salt, length=KEY_BYTES, iterations=3, lanes=4, memory_cost=64 * 1024)
    return AESGCM(kdf.derive(secret))
