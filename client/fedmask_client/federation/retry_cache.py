"""Repeating a `dp_adapter` contribution when the server retries a failed attempt."""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, NamedTuple

from fedmask.federation.messages import Offer
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.federation.vectors import QuantizedVector
from fedmask_client.federation.client import ClientTasks, TaskRequest


class _CacheEntry(NamedTuple):
    offer: Offer
    erasure_time: float | None
    vector: QuantizedVector


class RetryCachingTasks:
    """Replies to a retry with the same noised vector, which spends no privacy budget.

    Call `clear_cache` before the site reveals shares. Every sum that the server unmasks then has a
    threshold of vectors that are in no later sum, so subtracting sums isolates no site's vector.

    Args:
        tasks: Computes and charges the other contributions.
        get_erasure_time: Returns a value that differs after `forget`.
    """

    privacy_mode: ClassVar[PrivacyMode] = PrivacyMode.DP_ADAPTER

    def __init__(self, tasks: ClientTasks, get_erasure_time: Callable[[], float | None]) -> None:
        self._tasks = tasks
        self._get_erasure_time = get_erasure_time
        self._entry: _CacheEntry | None = None

    def check_offer(self, offer: Offer) -> None:
        """Accept a retry, even if the failed attempt spent the rest of the budget."""
        if self._find_entry(offer) is None:
            self._tasks.check_offer(offer)

    def run_task(self, request: TaskRequest) -> QuantizedVector:
        """Return a copy of the vector, because masks are added in place."""
        self._entry = self._find_entry(request.offer) or _CacheEntry(
            request.offer, self._get_erasure_time(), self._tasks.run_task(request)
        )
        return [segment.copy() for segment in self._entry.vector]

    def clear_cache(self) -> None:
        """Discard the latest vector."""
        self._entry = None

    def _find_entry(self, offer: Offer) -> _CacheEntry | None:
        entry = self._entry
        if entry is None or replace(entry.offer, attempt_id=offer.attempt_id) != offer:
            return None
        return entry if entry.erasure_time == self._get_erasure_time() else None
