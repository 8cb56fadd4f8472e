"""What `run` does to keep the store bounded, erased and intact."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from fedmask.common.periodic import PeriodicTask
from fedmask.storage.page_slack import overwrite_page_slack
from fedmask_client.config import RetentionConfig
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.erasure import finish_interrupted_erasures
from fedmask_client.storage.verification import rebuild_site_database, verify_pages, verify_store

_PRUNE_INTERVAL_SECONDS = 60
_OVERWRITE_INTERVAL_SECONDS = 3600  # Overwriting page slack reads the whole database.
_VERIFY_INTERVAL_SECONDS = 86_400


class StoreMaintenance:
    """Rebuilds, prunes and verifies the store. Failures are logged, and never end `run`."""

    def __init__(self, directory: SiteDirectory, config: RetentionConfig) -> None:
        self._directory = directory
        self._config = config
        self._erasure_task = PeriodicTask(partial(finish_interrupted_erasures, directory))
        self._prune_task = PeriodicTask(self._prune_store)
        self._has_pruned_crops = True  # The previous `run` may have ended just after pruning.
        self._last_overwrite_time = -math.inf
        self._are_pages_verified = False

    def prepare_store(self) -> None:
        """Do what must precede the use of the store. Call it before the run lock is taken."""
        if self._directory.is_running():
            return  # Taking the lock will fail.
        PeriodicTask(self._rebuild_if_damaged).run_once()
        self._erasure_task.run_once()
        if self._directory.reserve.is_disk_full():
            self._prune_task.run_once()  # Starting needs a few writes.

    @contextmanager
    def run_in_background(self) -> Iterator[None]:
        """Finish erasures and prune each minute, and verify daily, starting now."""
        with ExitStack() as stack:
            stack.enter_context(self._erasure_task.run_in_background(_PRUNE_INTERVAL_SECONDS))
            stack.enter_context(self._prune_task.run_in_background(_PRUNE_INTERVAL_SECONDS))
            verify_task = PeriodicTask(self._verify_store)
            stack.enter_context(verify_task.run_in_background(_VERIFY_INTERVAL_SECONDS))
            yield

    def _rebuild_if_damaged(self) -> None:
        self._are_pages_verified = True
        if not verify_pages(self._directory):
            rebuild_site_database(self._directory)

    def _prune_store(self) -> None:
        if self._directory.retention.prune_tracks(self._config):
            self._has_pruned_crops = True
        is_due = time.monotonic() - self._last_overwrite_time >= _OVERWRITE_INTERVAL_SECONDS
        if self._has_pruned_crops and is_due:
            with self._directory.reserve.hold_lock():
                self._directory.reserve.release_if_needed()
                overwrite_page_slack(self._directory.database)
            self._has_pruned_crops = False
            self._last_overwrite_time = time.monotonic()

    def _verify_store(self) -> None:
        if not self._are_pages_verified:
            verify_pages(self._directory)
        self._are_pages_verified = False
        verify_store(self._directory)
