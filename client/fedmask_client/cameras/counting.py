"""Counting finished tracks through a buffer, so that a slow or full disk delays no frame."""

import time
from collections import deque
from collections.abc import Iterable
from dataclasses import replace

from fedmask_client.storage.crops import CropStore
from fedmask_client.storage.tracks import TrackResult

_MAX_QUEUED_TRACKS = 2000


class TrackRecorder:
    """Buffers one camera's results on one thread, for another thread to write to `store`.

    While writes fail, it holds the first `max_queued_tracks` results and as many of the latest.
    """

    def __init__(
        self, store: CropStore, camera_name: str, max_queued_tracks: int = _MAX_QUEUED_TRACKS
    ) -> None:
        self._store = store
        self._camera_name = camera_name
        self._max_batch_size = max_queued_tracks
        self._queue: deque[TrackResult] = deque(maxlen=max_queued_tracks)
        self._batch: list[TrackResult] = []

    def enqueue_results(self, results: Iterable[TrackResult]) -> None:
        """Queue `results`, converting their times from the monotonic clock to Unix time."""
        offset = time.time() - time.monotonic()
        self._queue.extend(
            replace(
                result, start_time=result.start_time + offset, end_time=result.end_time + offset
            )
            for result in results
        )

    def write_batch(self) -> None:
        """Store the counts and crops of a batch of results. If that fails, the batch is kept."""
        while self._queue and len(self._batch) < self._max_batch_size:
            self._batch.append(self._queue.popleft())
        if self._batch:
            self._store.add_tracks(self._camera_name, self._batch)
            self._batch = []
