"""A site's download and upload of message bodies, in ranges that take a few seconds each."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial

import httpx

from fedmask.common.logging import logger
from fedmask.common.schema import to_json
from fedmask.flower.chunks import ChunkCache, ChunkId, compute_chunk_id, parse_manifest
from fedmask.flower.fleet_api import (
    MAX_CHUNKS_PER_RANGE,
    MAX_DOWNLOAD_RANGE_BYTES,
    MAX_UPLOAD_RANGE_BYTES,
    DownloadRequest,
    Envelope,
    FleetPath,
)
from fedmask.flower.fleet_client import FleetClient, retry_request

MIN_RANGE_BYTES = 2**13

_TARGET_RANGE_SECONDS = 4
_MAX_GROWTH_FACTOR = 8


class RangeSizer:
    """Adapts `size`, up to `max_size`, to the measured bandwidth of one direction."""

    def __init__(self, max_size: int) -> None:
        self.max_size = max_size
        self.size = MIN_RANGE_BYTES

    def transfer_range(self, transfer: Callable[[int], int]) -> int:
        """Call `transfer` with the size limit, and return its result: the bytes transferred."""
        size_limit = self.size
        self.size = MIN_RANGE_BYTES  # It remains so if `transfer` raises.
        start_time = time.monotonic()
        byte_count = transfer(size_limit)
        self.size = self.compute_next_size(size_limit, byte_count, time.monotonic() - start_time)
        return byte_count

    def compute_next_size(self, size_limit: int, byte_count: int, seconds: float) -> int:
        """Return the size after a range of `byte_count` bytes, of `size_limit` allowed."""
        if byte_count < size_limit and seconds < _TARGET_RANGE_SECONDS:
            return size_limit  # A short range measures the latency, not the bandwidth.
        factor = _TARGET_RANGE_SECONDS / max(seconds, _TARGET_RANGE_SECONDS / _MAX_GROWTH_FACTOR)
        return min(max(int(factor * byte_count), MIN_RANGE_BYTES), self.max_size)


class BodyDownloader:
    """Downloads the chunks that `cache` lacks. An interrupted download resumes from the cache."""

    def __init__(self, client: FleetClient, cache: ChunkCache) -> None:
        self._client = client
        self._cache = cache
        self._sizer = RangeSizer(MAX_DOWNLOAD_RANGE_BYTES)

    def download_body(self, message_id: str, envelope: Envelope) -> bytes:
        """Return the verified body, or raise `httpx.HTTPError`; status 410 if it is withdrawn."""
        try:
            chunk_ids = parse_manifest(envelope.manifest, envelope.body_size)
        except ValueError as error:
            raise httpx.DecodingError(f"its message is malformed: {error}") from None
        indexes = {chunk_id: index for index, chunk_id in enumerate(chunk_ids)}
        chunks = {key: data for key in indexes if (data := self._cache.find_chunk(key))}
        missing = deque((key, index) for key, index in indexes.items() if key not in chunks)

        buffer = bytearray()  # The start of the first missing chunk.
        while missing:
            transfer = partial(self._download_range, message_id, missing, buffer)
            retry_request(partial(self._sizer.transfer_range, transfer))
            while missing and len(buffer) >= missing[0][0].size:
                chunk_id, _ = missing.popleft()
                chunks[chunk_id] = self._store_chunk(chunk_id, bytes(buffer[: chunk_id.size]))
                del buffer[: chunk_id.size]
        return b"".join(chunks[chunk_id] for chunk_id in chunk_ids)

    def _download_range(
        self,
        message_id: str,
        missing: Iterable[tuple[ChunkId, int]],
        buffer: bytearray,
        size_limit: int,
    ) -> int:
        chunk_indexes: list[int] = []
        available_bytes = -len(buffer)
        for chunk_id, index in missing:
            if available_bytes >= size_limit or len(chunk_indexes) == MAX_CHUNKS_PER_RANGE:
                break
            chunk_indexes.append(index)
            available_bytes += chunk_id.size
        request = DownloadRequest(
            message_id=message_id,
            chunk_indexes=chunk_indexes,
            offset=len(buffer),
            size=min(size_limit, available_bytes),
        )
        data = self._client.post_content(FleetPath.DOWNLOAD, to_json(request).encode())
        if len(data) != request.size:
            raise httpx.DecodingError(f"it sent {len(data)} bytes instead of {request.size}")
        buffer += data
        return len(data)

    def _store_chunk(self, chunk_id: ChunkId, data: bytes) -> bytes:
        if compute_chunk_id(data) != chunk_id:
            raise httpx.DecodingError("a part of its message does not match its digest")
        self._cache.add_chunk(chunk_id, data)
        return data


class BodyUploader:
    """Uploads replies, in smaller ranges if a proxy limits the size of a request."""

    def __init__(self, client: FleetClient) -> None:
        self._client = client
        self._sizer = RangeSizer(MAX_UPLOAD_RANGE_BYTES)

    def upload_body(self, message_id: str, body: bytes) -> None:
        """Upload the body of the reply to `message_id`.

        Raises:
            httpx.HTTPError: With status 410 if the message is withdrawn, and with 413 if even a
                range of `MIN_RANGE_BYTES` is too large.
        """
        offset = 0
        while offset < len(body):
            transfer = partial(self._upload_range, message_id, body, offset)
            size = min(self._sizer.size, len(body) - offset)
            try:
                offset += retry_request(partial(self._sizer.transfer_range, transfer))
            except httpx.HTTPStatusError as error:
                is_too_large = error.response.status_code == httpx.codes.REQUEST_ENTITY_TOO_LARGE
                if not is_too_large or size <= MIN_RANGE_BYTES:
                    raise
                self._sizer.max_size = max(size // 2, MIN_RANGE_BYTES)
                logger.warning(
                    "A proxy refused an upload of %d bytes with status 413; sending smaller "
                    "ranges. Ask the operator to set its limit (nginx: client_max_body_size) to 1m",
                    size,
                )

    def _upload_range(self, message_id: str, body: bytes, offset: int, size_limit: int) -> int:
        data = body[offset : offset + size_limit]
        params: dict[str, str | int] = {"message_id": message_id, "offset": offset}
        self._client.post_content(FleetPath.UPLOAD, data, params=params)
        return len(data)
