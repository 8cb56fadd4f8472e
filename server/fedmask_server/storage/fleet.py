"""The `fleet_sums` and `fleet_problems` tables."""

import json
from collections.abc import Iterable
from datetime import date
from typing import NamedTuple

from fedmask.federation.fleet import DailySum
from fedmask.storage.database import Repository


class GroupSum(NamedTuple):
    """The sum of one group and day. `daily_sum` is None if a site withheld the day."""

    day: date
    site_names: list[str]
    daily_sum: DailySum | None


class FleetRepository(Repository):
    """The groups' daily sums, and why some are missing."""

    def add_sums(self, group_sums: Iterable[GroupSum]) -> None:
        """Store `group_sums`. A group's first sum of a day is never replaced."""
        rows = [
            (day.isoformat(), json.dumps(site_names), json.dumps(daily_sum))
            for day, site_names, daily_sum in group_sums
        ]
        with self._database.open_transaction() as connection:
            connection.executemany("INSERT OR IGNORE INTO fleet_sums VALUES (?, ?, ?)", rows)

    def list_sums(self, max_days: int) -> list[GroupSum]:
        """Return the sums of the latest `max_days` stored days, oldest first."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute(
                "SELECT day, sites, daily_sum FROM fleet_sums WHERE day IN "
                "(SELECT DISTINCT day FROM fleet_sums ORDER BY day DESC LIMIT ?) "
                "ORDER BY day, sites",
                [max_days],
            ).fetchall()
        group_sums = []
        for day, site_names, serialized in rows:
            values = json.loads(serialized)
            daily_sum = DailySum(*values) if values else None
            group_sums.append(GroupSum(date.fromisoformat(day), json.loads(site_names), daily_sum))
        return group_sums

    def set_problems(self, descriptions: Iterable[str]) -> None:
        """Replace the stored problems."""
        with self._database.open_transaction() as connection:
            connection.execute("DELETE FROM fleet_problems")
            connection.executemany(
                "INSERT INTO fleet_problems VALUES (?)", [[text] for text in descriptions]
            )

    def list_problems(self) -> list[str]:
        """Return the stored problems, in the order in which they were set."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute("SELECT description FROM fleet_problems ORDER BY rowid")
            return [row["description"] for row in rows]
