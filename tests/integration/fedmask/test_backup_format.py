"""The encrypted stream and the archive in it. Each key derivation takes about 0.15 s."""

import io
import os
import struct
import tracemalloc
from functools import cache
from pathlib import Path, PurePosixPath

import pytest

from fedmask.common.errors import DataError, StorageError
from fedmask.storage import encrypted_stream
from fedmask.storage.archive import create_archive, read_archive
from fedmask.storage.encrypted_stream import (
    CHUNK_BYTES,
    DamagedStreamError,
    EncryptedReader,
    EncryptedWriter,
    PassphraseError,
)

PASSPHRASE = "caf\N{LATIN SMALL LETTER E WITH ACUTE} passphrase"
HEADER_BYTES = 48
STORED_CHUNK_BYTES = CHUNK_BYTES + 16
VERSION_1_ARCHIVE = bytes.fromhex(
    "6665646d61736b206261636b75700a01e26d76f88cd2a84c0415f7ad197f434c8dc8f1f2a6b526397f45fcf5"
    "e8a645e7f10d8c9d0daf108a46651398c13776616cb2b8651a40cfad53873ddb551b59573363b5ee320f95b1"
    "6490397a45aa60731f6b10"
)


@pytest.fixture(autouse=True)
def cache_key_derivation(monkeypatch):
    monkeypatch.setattr(encrypted_stream, "_derive_cipher", cache(encrypted_stream._derive_cipher))


@pytest.fixture
def archive_path(tmp_path):
    return tmp_path / "archive"


def encrypt_stream(plaintext):
    file = io.BytesIO()
    writer = EncryptedWriter(file, PASSPHRASE)
    writer.write(plaintext)
    writer.finish()
    return file.getvalue()


def decrypt_stream(ciphertext, byte_count, passphrase=PASSPHRASE):
    reader = EncryptedReader(io.BytesIO(ciphertext), passphrase, Path("archive"))
    plaintext = reader.read_exactly(byte_count)
    assert reader.is_at_end()
    return plaintext


def encode_member(name, size_bytes=0):
    return struct.pack(">HQ", len(name), size_bytes) + name


def read_members(path):
    return {str(member.name): member.read_bytes(100) for member in read_archive(path, PASSPHRASE)}


def test_version_1_is_readable(archive_path):
    archive_path.write_bytes(VERSION_1_ARCHIVE)
    assert read_members(archive_path) == {"a/b": b"content", "empty": b""}


@pytest.mark.parametrize("byte_count", [0, CHUNK_BYTES - 1, CHUNK_BYTES, 2 * CHUNK_BYTES + 1])
def test_round_trip_at_chunk_boundaries(byte_count):
    plaintext = os.urandom(byte_count)
    assert decrypt_stream(encrypt_stream(plaintext), byte_count) == plaintext


def test_streams_share_no_keystream():
    ciphertexts = [encrypt_stream(bytes(2 * CHUNK_BYTES)) for _ in range(2)]
    offsets = (HEADER_BYTES, HEADER_BYTES + STORED_CHUNK_BYTES)
    assert len({data[offset : offset + 16] for data in ciphertexts for offset in offsets}) == 4


def test_passphrase_is_normalized_and_checked():
    ciphertext = encrypt_stream(b"x")
    assert decrypt_stream(ciphertext, 1, "cafe\N{COMBINING ACUTE ACCENT} passphrase") == b"x"
    with pytest.raises(PassphraseError):
        decrypt_stream(ciphertext, 1, "cafe passphrase")


def test_truncation_reordering_and_modification_are_detected():
    ciphertext = encrypt_stream(os.urandom(2 * CHUNK_BYTES))
    header = ciphertext[:HEADER_BYTES]
    first, second, last = (
        ciphertext[offset : offset + STORED_CHUNK_BYTES]
        for offset in range(HEADER_BYTES, len(ciphertext), STORED_CHUNK_BYTES)
    )
    for damaged in [
        header[:-1],
        header,
        header + first + second,
        header + first + last,
        header + second + first + last,
        header + bytes([first[0] ^ 1]) + first[1:] + second + last,
        ciphertext[:-1],
        ciphertext + b"\n",
    ]:
        with pytest.raises(DamagedStreamError):
            decrypt_stream(damaged, 2 * CHUNK_BYTES)


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (b"", "not a fedmask backup"),
        (b"SQLite format 3\0" + bytes(100), "not a fedmask backup"),
        (b"fedmask backup\n\2" + bytes(100), "format version 2, expected 1; upgrade"),
    ],
    ids=["empty", "database", "newer"],
)
def test_other_formats_are_rejected(content, expected_error):
    with pytest.raises(DataError, match=expected_error):
        decrypt_stream(content, 0)


@pytest.mark.parametrize("name", [b"../a", b"a/../../b", b"/a", b"", b"a\0", b"./first"])
def test_unsafe_and_repeated_names_are_rejected(archive_path, name):
    archive_path.write_bytes(encrypt_stream(encode_member(b"first") + encode_member(name)))
    with pytest.raises(DataError, match="invalid or repeated member name"):
        read_members(archive_path)


def test_member_size_is_limited(archive_path, tmp_path):
    archive_path.write_bytes(encrypt_stream(encode_member(b"huge", 2**63)))
    with pytest.raises(DataError, match="larger than 100 bytes"):
        read_members(archive_path)
    with pytest.raises(StorageError, match="free disk space"):
        next(read_archive(archive_path, PASSPHRASE)).extract_to(tmp_path / "huge")


def test_member_count_is_limited(archive_path, monkeypatch):
    monkeypatch.setattr("fedmask.storage.archive.MAX_MEMBERS", 1)
    with create_archive(archive_path, PASSPHRASE) as archive:
        archive.add_member(PurePosixPath("a"), io.BytesIO())
        with pytest.raises(StorageError, match="at most 1 files"):
            archive.add_member(PurePosixPath("b"), io.BytesIO())
    archive_path.write_bytes(encrypt_stream(encode_member(b"a") + encode_member(b"b")))
    with pytest.raises(DataError, match="more than 1 members"):
        read_members(archive_path)


def test_memory_does_not_grow_with_the_content(archive_path, tmp_path):
    source_path = tmp_path / "source"
    source_path.write_bytes(os.urandom(2**23))
    tracemalloc.start()
    try:
        with create_archive(archive_path, PASSPHRASE) as archive, source_path.open("rb") as file:
            archive.add_member(PurePosixPath("large"), file)
        for member in read_archive(archive_path, PASSPHRASE):
            member.extract_to(tmp_path / "extracted")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2**21
    assert (tmp_path / "extracted").read_bytes() == source_path.read_bytes()
