"""A cache of `.safetensors` models in ONNX form, so that only their first use loads torch.

An entry's key digests the model file and the code that converts it, so no entry is stale.
"""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fedmask.common.cache import compute_source_digest, evict_entries, find_cache_directory
from fedmask.common.filesystem import write_atomic
from fedmask.common.logging import logger
from fedmask.config.plugins import get_plugin_directory, get_plugin_objects

CACHE_VARIABLE = "FEDMASK_MODEL_CACHE"
MAX_CACHE_BYTES = 2**30
MAX_UNUSED_SECONDS = 30 * 86_400

_ENTRY_SUFFIX = ".graph"  # An entry is a SHA-256 digest, followed by the graph that it verifies.
_DIGEST_BYTES = 32
_CONVERSION_SOURCE_PATTERNS = ("models/**/*.py", "export/*.py", "inference/*.py")


def load_converted_graph(path: Path, convert: Callable[[Path], bytes]) -> bytes:
    """Return `convert(path)`, from the cache if possible. A cache that fails is bypassed."""
    directory = find_cache_directory("onnx", CACHE_VARIABLE)
    # A plugin's network may depend on any of the user's code, which the key cannot cover.
    if directory is None or get_plugin_directory() or get_plugin_objects():
        return convert(path)
    key = _compute_key(path)
    entry_path = directory / f"{key}{_ENTRY_SUFFIX}"
    graph = _read_entry(entry_path)
    if graph is None:
        graph = convert(path)
        if key == _compute_key(path):  # Training may have replaced the file meanwhile.
            _write_entry(entry_path, graph)
    with suppress(OSError):
        evict_entries(directory, _ENTRY_SUFFIX, MAX_CACHE_BYTES, MAX_UNUSED_SECONDS)
    return graph


def _compute_key(path: Path) -> str:
    with path.open("rb") as file:
        key = hashlib.file_digest(file, "sha256")
    key.update(compute_source_digest(_CONVERSION_SOURCE_PATTERNS))
    return key.hexdigest()


def _read_entry(path: Path) -> bytes | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)
    graph = content[_DIGEST_BYTES:]
    return graph if hashlib.sha256(graph).digest() == content[:_DIGEST_BYTES] else None


def _write_entry(path: Path, graph: bytes) -> None:
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        write_atomic(path, hashlib.sha256(graph).digest() + graph, private=True)
    except OSError as error:
        logger.debug("The converted model is not cached: %s", error)
