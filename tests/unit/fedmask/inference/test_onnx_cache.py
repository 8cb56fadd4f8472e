from unittest.mock import Mock

import pytest

from fedmask.config.plugins import use_plugin_directory
from fedmask.inference import onnx_cache
from fedmask.inference.onnx_cache import CACHE_VARIABLE, load_converted_graph


@pytest.fixture
def model_path(tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    (tmp_path / "model.safetensors").write_bytes(b"first")
    return tmp_path / "model.safetensors"


@pytest.fixture
def convert():
    return Mock(side_effect=lambda path: path.read_bytes().upper())


def list_entries(tmp_path):
    return list((tmp_path / "cache/onnx").glob("*"))


def test_each_content_is_converted_once_into_a_private_file(tmp_path, model_path, convert):
    assert [load_converted_graph(model_path, convert) for _ in range(2)] == [b"FIRST"] * 2
    assert convert.call_count == 1
    model_path.write_bytes(b"other")
    assert load_converted_graph(model_path, convert) == b"OTHER"
    assert [path.stat().st_mode & 0o777 for path in list_entries(tmp_path)] == [0o600] * 2


def test_damaged_entry_is_replaced(tmp_path, model_path, convert):
    load_converted_graph(model_path, convert)
    (entry_path,) = list_entries(tmp_path)
    entry_path.write_bytes(entry_path.read_bytes()[:-1])
    assert [load_converted_graph(model_path, convert) for _ in range(2)] == [b"FIRST"] * 2
    assert convert.call_count == 2


def test_file_that_changes_during_conversion_is_not_cached(tmp_path, model_path):
    def replace_and_convert(path):
        path.write_bytes(b"other")
        return b"OTHER"

    load_converted_graph(model_path, replace_and_convert)
    assert not list_entries(tmp_path)


def test_unwritable_cache_is_bypassed(tmp_path, model_path, convert):
    (tmp_path / "cache").touch()
    assert load_converted_graph(model_path, convert) == b"FIRST"


def test_nothing_is_cached_with_plugins(tmp_path, model_path, convert):
    with use_plugin_directory(tmp_path):
        assert load_converted_graph(model_path, convert) == b"FIRST"
    assert not list_entries(tmp_path)


def test_size_is_bounded(tmp_path, model_path, convert, monkeypatch):
    monkeypatch.setattr(onnx_cache, "MAX_CACHE_BYTES", 100)
    for index in range(4):
        model_path.write_text(f"model {index}")
        load_converted_graph(model_path, convert)
    assert len(list_entries(tmp_path)) == 2
