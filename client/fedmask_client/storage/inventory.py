"""Counting what a site stores, in total or in the time range of a planned erasure."""

import math
from collections import Counter
from dataclasses import dataclass

from fedmask_client.storage.counts import COUNT_COLUMNS, SECONDS_PER_MINUTE
from fedmask_client.storage.directory import SiteDirectory

# The index on (sighting, label) covers the join, so no encrypted crop is read.
_CROP_COUNTS_QUERY = """
    SELECT camera, count(*), count(label) FROM sightings JOIN crops ON sighting = sightings.id
    WHERE ended >= :since AND began < :until GROUP BY camera
"""


@dataclass(frozen=True, kw_only=True)
class SourceInventory:
    """The data of one camera, or for `camera=None` that of the images from `add-data`."""

    camera: str | None
    is_removed: bool
    people_count: int
    crop_count: int
    labeled_count: int


def list_inventory(
    directory: SiteDirectory, since: float = -math.inf, until: float = math.inf
) -> list[SourceInventory]:
    """Return each source's data that overlaps a range of Unix times, as an erasure selects it."""
    with directory.database.open_snapshot() as connection:
        rows = connection.execute(_CROP_COUNTS_QUERY, {"since": since, "until": until})
        crop_counts = {camera: (total, labeled) for camera, total, labeled in rows}
        people_counts = _count_people(directory, since, until)
        active_names = {camera.name for camera in directory.cameras.list_summaries()}
    names = sorted({*active_names, *people_counts, *filter(None, crop_counts)})
    sources: list[str | None] = [*names, None] if None in crop_counts else [*names]
    inventory = []
    for camera in sources:
        crop_count, labeled_count = crop_counts.get(camera, (0, 0))
        inventory.append(
            SourceInventory(
                camera=camera,
                is_removed=camera is not None and camera not in active_names,
                people_count=people_counts[camera] if camera else 0,
                crop_count=crop_count,
                labeled_count=labeled_count,
            )
        )
    return inventory


def _count_people(directory: SiteDirectory, since: float, until: float) -> Counter[str]:
    counted = directory.counts.get_counted_minutes()
    start = min(max(since / SECONDS_PER_MINUTE, counted.start), counted.stop)
    stop = max(min(until / SECONDS_PER_MINUTE, counted.stop), start)
    people_counts: Counter[str] = Counter()
    for group in directory.counts.list_groups(range(math.floor(start), math.ceil(stop))):
        people_counts[group.camera] += sum(getattr(group, column) for column in COUNT_COLUMNS)
    return people_counts
