"""Stored fleet sums, and sites' counts."""

from collections.abc import Sequence
from datetime import UTC, date, datetime, time

from fedmask.federation.fleet import DailySum
from fedmask_client.storage.counts import CountKind, rebuild_rollups
from fedmask_client.storage.directory import SiteDirectory
from fedmask_server.storage.directory import ServerDirectory
from fedmask_server.storage.fleet import FleetRepository, GroupSum


def add_fleet_day(
    directory: ServerDirectory,
    day: date,
    mask_rate: float,
    site_names: Sequence[str] = ("a", "b", "c"),
) -> None:
    """Store a group's sum, with 100 people at each site and a noise of about 5 points."""
    site_sum = DailySum(1, 100, 42, 1 - mask_rate, mask_rate, 0, 0.05**2)
    daily_sum = DailySum(*(value * len(site_names) for value in site_sum))
    FleetRepository(directory.database).add_sums([GroupSum(day, list(site_names), daily_sum)])


def add_counts(site: SiteDirectory, day: date, label_counts: Sequence[int]) -> None:
    """Store (no_mask, mask, incorrect) counts of one camera, at noon of the UTC `day`."""
    minute = int(datetime.combine(day, time(12), UTC).timestamp()) // 60
    with site.database.open_transaction() as connection:
        connection.execute(
            "INSERT OR REPLACE INTO counts "
            "(minute, camera, model, kind, no_mask, mask, incorrect, unsure) "
            "VALUES (?, 'door', '', ?, ?, ?, ?, 0)",
            [minute, CountKind.WITHOUT_CROPS, *label_counts],
        )
        rebuild_rollups(connection, "door", minute, minute + 1)
