"""`fedmask client forget`: permanently erasing a camera's or a time range's data."""

import math
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from fedmask.common.errors import ConfigError
from fedmask.common.filesystem import remove_stale_temp_files
from fedmask.common.logging import logger
from fedmask.common.time_range import parse_time_range
from fedmask.storage.database import DamagedDatabaseError
from fedmask.storage.page_slack import overwrite_page_slack
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.retention import DeletionCounts, TimeRange
from fedmask_client.storage.verification import rebuild_site_database

_MIN_FREE_BYTES_TO_OVERWRITE_MODELS = 256 * 2**20


@dataclass(frozen=True)
class ErasureSummary:
    """How many crops were erased, how many of those had labels, and how many counted people."""

    crop_count: Annotated[int, Field(serialization_alias="crops")]
    labeled_count: Annotated[int, Field(serialization_alias="labelled")]
    people_count: Annotated[int, Field(serialization_alias="people")]


def forget_data(
    directory: SiteDirectory, camera: str | None, since: str | None, until: str | None
) -> ErasureSummary:
    """Validate the command's options, and run `erase_time_range`.

    `since` and `until` are ISO dates or times, by default local. A date includes its whole day.
    """
    start_time, end_time = parse_time_range(since, until)
    if camera is not None:
        names = directory.cameras.get_known_names()
        # An interrupted command may have deleted all rows of a removed camera.
        names |= {item.camera for item in directory.erasures.list_erasures() if item.camera}
        if camera not in names:
            raise ConfigError(f"there is no camera '{camera}'", f"this site has {sorted(names)}")
    return erase_time_range(directory, camera, start_time, end_time)


def erase_time_range(
    directory: SiteDirectory, camera: str | None, since: float, until: float
) -> ErasureSummary:
    """Erase the crops, labels and counts that overlap a range of Unix times, and the tuned model.

    With `camera=None`, that includes every camera and the images from `add-data`. On return, the
    erased bytes are in none of the site's files. Interrupted erasures are finished too, and the
    summary includes what remained of them.
    """
    time_range = TimeRange(camera, since, until)
    deleted = DeletionCounts()
    with directory.reserve.hold_lock():
        try:
            _begin_erasure(directory, time_range)
            _complete_erasures(directory, deleted)
        except DamagedDatabaseError:  # SQLite cannot delete a row that has a damaged page.
            if directory.is_running():
                raise
            rebuild_site_database(directory)
            _begin_erasure(directory, time_range)
            _complete_erasures(directory, deleted)
    return ErasureSummary(deleted.crop_count, deleted.labeled_count, deleted.people_count)


def finish_interrupted_erasures(directory: SiteDirectory) -> None:
    """Finish each `forget` that was killed or has failed. One that is running is awaited."""
    if not directory.erasures.list_erasures():
        return
    with directory.reserve.hold_lock():
        if directory.erasures.list_erasures():
            deleted = DeletionCounts()
            _complete_erasures(directory, deleted)
            logger.info("Finished an interrupted `forget`, with %d more crops", deleted.crop_count)


def _begin_erasure(directory: SiteDirectory, time_range: TimeRange) -> None:
    """Record the erasure and delete the tuned models, in one transaction."""
    directory.reserve.release_if_needed()
    database = directory.database
    is_space_low = directory.reserve.get_free_bytes() < _MIN_FREE_BYTES_TO_OVERWRITE_MODELS
    with database.open_deferred_deletion() if is_space_low else database.open_transaction():
        # A count without crops is data too: the model may have been tuned before they were pruned.
        if time_range == (None, -math.inf, math.inf) or directory.retention.has_data(time_range):
            directory.live_model.delete_tuned_models()
        directory.revisions.add_tombstone(*time_range)
        directory.erasures.add_erasure(*time_range)


def _complete_erasures(directory: SiteDirectory, deleted: DeletionCounts) -> None:
    """Run all steps of the pending erasures, and add to `deleted`. Each step can be repeated."""
    erasures = directory.erasures.list_erasures()
    directory.reserve.release_if_needed()
    for erasure in erasures:
        time_range = TimeRange(erasure.camera, erasure.since, erasure.until)
        directory.retention.delete_time_range(time_range, deleted)
    # A killed process of release 0.1.0 may have left an unencrypted tuned model in such a file.
    if directory.is_running():
        remove_stale_temp_files(directory.path)
    else:
        remove_stale_temp_files(directory.path, min_age_seconds=0)
    overwrite_page_slack(directory.database)
    with directory.database.open_transaction():
        for erasure in erasures:
            # The new revision invalidates whatever was loaded while the crops were being deleted.
            end_time = min(erasure.until, erasure.start_time)
            directory.revisions.add_tombstone(erasure.camera, erasure.since, end_time)
            directory.erasures.delete_erasure(erasure)
