import os
from unittest.mock import Mock

import pytest

from fedmask.common.errors import DataError
from fedmask.common.filesystem import (
    list_files,
    read_bytes,
    read_text,
    remove_stale_temp_files,
    write_atomic,
)


def test_size_limit_is_inclusive(tmp_path):
    path = tmp_path / "a.txt"
    path.write_bytes(b"1234")
    assert read_bytes(path, 4) == b"1234"
    with pytest.raises(DataError, match=path.name):
        read_bytes(path, 3)


def test_text_is_utf8_with_optional_byte_order_mark(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("café", "utf-8-sig")
    assert read_text(path) == "café"
    path.write_text("café", "latin-1")
    with pytest.raises(DataError, match="UTF-8"):
        read_text(path)


def test_private_file_is_readable_by_its_owner_only(tmp_path):
    path = tmp_path / "keys/a.key"
    write_atomic(path, "secret", private=True)
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("secret", 0o600)


def test_failed_write_keeps_old_content_and_names_the_target(tmp_path, monkeypatch):
    path = tmp_path / "a.txt"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", Mock(side_effect=OSError(28, "No space left")))
    with pytest.raises(OSError, match=path.name):
        write_atomic(path, "new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_only_stale_temp_files_are_removed(tmp_path):
    for name in (".stale.part", ".recent.part", "model"):
        (tmp_path / name).touch()
    for name in (".stale.part", "model"):
        os.utime(tmp_path / name, (0, 0))
    remove_stale_temp_files(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {".recent.part", "model"}


def test_listing_skips_hidden_files_and_symlink_loops(tmp_path):
    for name in ("b/2", "b/1", "a/1", "a/.hidden", ".git/1", "__MACOSX/1"):
        write_atomic(tmp_path / name, "")
    (tmp_path / "b/loop").symlink_to(tmp_path)
    assert list_files(tmp_path) == [tmp_path / name for name in ("a/1", "b/1", "b/2")]
