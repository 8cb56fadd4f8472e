"""Vectors of unsigned integers with modular arithmetic: what clients send and the server sums."""

from collections.abc import Callable
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray

# A chunk fits in the CPU's cache, and its allocation causes no page faults.
_CHUNK_BYTES = 2**16

QuantizedVector = list[NDArray[np.unsignedinteger[Any]]]
"""Segments of little-endian integers. Each segment has its own width, and so its own modulus."""


def serialize_vector(vector: QuantizedVector) -> bytes:
    """Concatenate the bytes of the segments."""
    return b"".join(segment.data for segment in vector)


def get_size_bytes(vector: QuantizedVector) -> int:
    """Return the length of the serialized vector."""
    return sum(segment.nbytes for segment in vector)


def add_serialized(total: QuantizedVector, payload: bytes) -> None:
    """Add a serialized vector with the same layout to `total`, in place."""
    apply_stream(np.add, total, BytesIO(payload).read)


def apply_stream(
    operation: np.ufunc, total: QuantizedVector, read_bytes: Callable[[int], bytes]
) -> None:
    """Combine `total`, in place, with the serialized vector that `read_bytes` returns in chunks."""
    for segment in total:
        chunk_length = _CHUNK_BYTES // segment.itemsize
        for start in range(0, len(segment), chunk_length):
            chunk = segment[start : start + chunk_length]
            operand = np.frombuffer(read_bytes(chunk.nbytes), chunk.dtype, count=len(chunk))
            operation(chunk, operand, out=chunk)
