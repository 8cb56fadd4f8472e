import os

import numpy as np
import pytest

from fedmask.flower.chunks import (
    MAX_CHUNK_BYTES,
    ChunkCache,
    compute_chunk_id,
    encode_manifest,
    parse_manifest,
    read_chunk_range,
    split_into_chunks,
)
from fedmask.models.serialization import serialize_state


def prefix_length(header):
    return len(header).to_bytes(8, "little") + header


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"short",
        pytest.param(os.urandom(2 * MAX_CHUNK_BYTES + 1), id="random"),
        prefix_length(b"[]"),
        prefix_length(b'{"w": {"data_offsets": [999, 0]}}'),
        serialize_state({"empty": np.zeros(0), "w": np.ones(3)}, {"key": "value"}),
    ],
)
def test_chunks_and_manifest_describe_the_data(data):
    chunks = split_into_chunks(data)
    assert read_chunk_range(chunks, 0, len(data) + 1) == data
    assert read_chunk_range(chunks, 3, MAX_CHUNK_BYTES) == data[3 : 3 + MAX_CHUNK_BYTES]
    assert parse_manifest(encode_manifest(chunks), len(data)) == [key for key, _ in chunks]


def test_tensor_has_the_same_chunks_under_any_name():
    tensor = np.arange(MAX_CHUNK_BYTES // 2, dtype=np.float32)
    first = split_into_chunks(serialize_state({"w": tensor}))
    second = split_into_chunks(serialize_state({"a": np.ones(3, np.float32), "model/w": tensor}))
    assert [key for key, _ in first[1:]] == [key for key, _ in second[2:]]


@pytest.mark.parametrize(
    ("manifest", "body_size"),
    [(bytes(19), 0), (bytes(20), 0), (b"", 1), (bytes(16) + (2**20).to_bytes(4, "little"), 2**20)],
)
def test_invalid_manifest_is_rejected(manifest, body_size):
    with pytest.raises(ValueError, match="the manifest"):
        parse_manifest(manifest, body_size)


def test_cache_evicts_the_least_recently_used_chunk():
    first, second, third = (bytes([value]) * 10_000 for value in range(3))
    cache = ChunkCache(max_bytes=25_000)
    for data in (first, second, first, third):
        cache.add_payload(data)
    cached = [cache.find_chunk(compute_chunk_id(data)) for data in (first, second, third)]
    assert cached == [first, None, third]
