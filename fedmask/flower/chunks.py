"""Content-addressed chunks, with which a site downloads only the tensors that it lacks.

A manifest lists a message body's chunks in order, each as a truncated SHA-256 digest and a size.
"""

import hashlib
import json
import struct
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

MAX_CHUNK_BYTES = 2**17

_DIGEST_BYTES = 16
_MANIFEST_ENTRY = struct.Struct(f"<{_DIGEST_BYTES}sI")
_SAFETENSORS_PREFIX = struct.Struct("<Q")  # The length of the JSON header that follows.
_DEFAULT_CACHE_BYTES = 2**26
_CACHE_ENTRY_OVERHEAD_BYTES = 256


class ChunkId(NamedTuple):
    """Identifies a chunk by its content."""

    digest: bytes
    size: int


class Chunk(NamedTuple):
    """A part of a message body. `data` is a view, so that all recipients share the memory."""

    chunk_id: ChunkId
    data: memoryview


def compute_chunk_id(data: bytes | memoryview) -> ChunkId:
    """Hash `data`."""
    return ChunkId(hashlib.sha256(data).digest()[:_DIGEST_BYTES], len(data))


def split_into_chunks(data: bytes) -> list[Chunk]:
    """Split `data`. In safetensors, a tensor has the same chunks whatever its name and position."""
    view = memoryview(data)
    boundaries = sorted({0, len(data), *_list_tensor_offsets(data)})
    parts = [
        view[offset : min(offset + MAX_CHUNK_BYTES, end)]
        for start, end in pairwise(boundaries)
        for offset in range(start, end, MAX_CHUNK_BYTES)
    ]
    return [Chunk(compute_chunk_id(part), part) for part in parts]


def _list_tensor_offsets(data: bytes) -> list[int]:
    """Return where each tensor starts, or nothing if `data` is not safetensors."""
    try:
        header_end = _SAFETENSORS_PREFIX.size + _SAFETENSORS_PREFIX.unpack_from(data)[0]
        if header_end > len(data):
            return []
        entries = json.loads(data[_SAFETENSORS_PREFIX.size : header_end])
        entries.pop("__metadata__", None)
        offsets = [header_end + int(entry["data_offsets"][0]) for entry in entries.values()]
    except (struct.error, ValueError, LookupError, TypeError, AttributeError):
        return []
    return [offset for offset in offsets if 0 < offset < len(data)]


def encode_manifest(chunks: Iterable[Chunk]) -> bytes:
    """Return the manifest of the body that consists of `chunks`."""
    return b"".join(_MANIFEST_ENTRY.pack(*chunk.chunk_id) for chunk in chunks)


def parse_manifest(manifest: bytes, body_size: int) -> list[ChunkId]:
    """Decode a peer's manifest, or raise `ValueError` unless it describes `body_size` bytes."""
    if len(manifest) % _MANIFEST_ENTRY.size:
        raise ValueError("the manifest is truncated")
    chunk_ids = [ChunkId(*entry) for entry in _MANIFEST_ENTRY.iter_unpack(manifest)]
    sizes = [chunk_id.size for chunk_id in chunk_ids]
    if sum(sizes) != body_size or not all(0 < size <= MAX_CHUNK_BYTES for size in sizes):
        raise ValueError("the manifest has invalid chunk sizes")
    return chunk_ids


def read_chunk_range(chunks: Sequence[Chunk], offset: int, size: int) -> bytes:
    """Return at most `size` bytes from `offset` in the concatenation of `chunks`."""
    parts = []
    for chunk in chunks:
        part = chunk.data[offset : offset + size]
        parts.append(part)
        offset = max(offset - len(chunk.data), 0)
        size -= len(part)
    return b"".join(parts)


class ChunkCache:
    """The most recently used chunks, up to `max_bytes`.

    The server learns which chunks a site has. The cache must therefore hold only public data and
    what a server has sent, never anything that the site has computed from its own data.
    """

    def __init__(self, max_bytes: int = _DEFAULT_CACHE_BYTES) -> None:
        self._chunks: OrderedDict[ChunkId, bytes] = OrderedDict()
        self._free_bytes = max_bytes

    def add_payload(self, payload: bytes) -> None:
        """Add all chunks of `payload`."""
        for chunk_id, data in split_into_chunks(payload):
            self.add_chunk(chunk_id, bytes(data))

    def add_chunk(self, chunk_id: ChunkId, data: bytes) -> None:
        """Add a chunk whose ID the caller has verified, and evict the least recently used."""
        if self.find_chunk(chunk_id) is not None:
            return
        self._chunks[chunk_id] = data
        self._free_bytes -= chunk_id.size + _CACHE_ENTRY_OVERHEAD_BYTES
        while self._free_bytes < 0:
            evicted_id, _ = self._chunks.popitem(last=False)
            self._free_bytes += evicted_id.size + _CACHE_ENTRY_OVERHEAD_BYTES

    def find_chunk(self, chunk_id: ChunkId) -> bytes | None:
        """Return a chunk's data and mark it as recently used, or return None."""
        if chunk_id in self._chunks:
            self._chunks.move_to_end(chunk_id)
        return self._chunks.get(chunk_id)
