"""Choosing the tracks of each reviewer's grid."""

import threading
import time
from collections.abc import Collection, Iterable
from itertools import chain, zip_longest

from fedmask_client.storage.rate_sample import RateSampleRepository
from fedmask_client.storage.review_queue import ReviewQueue, ReviewTrack

GRID_SIZE = 24

_LEASE_SECONDS = 30


class GridSelector:
    """Alternates tracks of the random sample with the most uncertain ones.

    A displayed track is leased to its reviewer, so that several reviewers do not label the same
    tracks. Leases are advisory: the revision check of `set_labels` prevents overwriting.
    """

    def __init__(self, queue: ReviewQueue, rate_sample: RateSampleRepository) -> None:
        self._queue = queue
        self._rate_sample = rate_sample
        self._leases: dict[int, tuple[str, float]] = {}  # the user name and expiry by track ID
        self._lock = threading.RLock()

    def select_tracks(self, user_name: str, displayed_ids: Collection[int]) -> list[ReviewTrack]:
        """Return the pending tracks that complete a grid with `displayed_ids`, and lease them."""
        missing_count = GRID_SIZE - len(displayed_ids)
        if missing_count <= 0:
            return []
        with self._lock:
            leased_ids = self._list_foreign_leases(user_name)
            tracks = self._mix_tracks(missing_count, {*displayed_ids, *leased_ids})
            if not tracks and not displayed_ids and leased_ids:
                # An idle reviewer's open tab must not withhold the rest of the queue.
                tracks = self._mix_tracks(missing_count, set())
            self.renew_leases(user_name, (track.id for track in tracks))
        return tracks

    def renew_leases(self, user_name: str, track_ids: Iterable[int]) -> None:
        """Lease to `user_name` those of `track_ids` that no other user holds."""
        with self._lock:
            lease = (user_name, time.monotonic() + _LEASE_SECONDS)
            available_ids = set(track_ids) - self._list_foreign_leases(user_name)
            self._leases |= dict.fromkeys(available_ids, lease)

    def _list_foreign_leases(self, user_name: str) -> set[int]:
        """Drop the expired leases, and return the IDs of the tracks that other users hold."""
        now = time.monotonic()
        self._leases = {key: lease for key, lease in self._leases.items() if lease[1] > now}
        return {key for key, (holder, _) in self._leases.items() if holder != user_name}

    def _mix_tracks(self, track_count: int, excluded_ids: set[int]) -> list[ReviewTrack]:
        sample_count = (track_count + 1) // 2
        # The sample is drawn in order, so excluded tracks can only be skipped afterwards.
        excluded_tracks = self._queue.list_tracks(list(excluded_ids))
        skipped_count = sum(track.is_sampled and not track.label for track in excluded_tracks)
        drawn_ids = self._rate_sample.draw_tracks(sample_count + skipped_count)
        sampled_ids = [track_id for track_id in drawn_ids if track_id not in excluded_ids]
        sampled = self._queue.load_tracks(sampled_ids[:sample_count])
        uncertain = self._queue.list_pending_tracks(
            track_count - len(sampled), excluded_ids | {track.id for track in sampled}
        )
        return [track for track in chain.from_iterable(zip_longest(sampled, uncertain)) if track]
