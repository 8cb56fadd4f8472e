"""A site's privacy ledger, and the `ledger_position` table that detects the loss of its rows."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import override

from fedmask.common.filesystem import write_atomic
from fedmask.common.logging import logger
from fedmask.storage.database import Database
from fedmask_client.config import DEFAULT_EPSILON
from fedmask_client.storage.ledger_file import (
    MERGED_TABLES,
    MIGRATIONS,
    LedgerEntry,
    LedgerFile,
    PrivacyCharge,
    generate_id,
)
from fedmask_client.storage.slots import SlotRepository
from fedmask_client.storage.splits import DataSplit

LEDGER_FILE = "ledger.db"

_LEGACY_GENERATION = "legacy"
_UNBOUNDED_CHARGE = PrivacyCharge(noise_multiplier=0, sample_rate=1, steps=1)


@dataclass(frozen=True, kw_only=True)
class PrivacySpent:
    """The largest epsilon spent on a stored group, and the budget at the latest charge, if any."""

    epsilon: float
    budget: float | None


class LedgerRepository(LedgerFile):
    """The ledger in `state_path`, where restoring the site's `database` does not affect it.

    If it lacks the latest charge that `database` knows, the groups stored by then count as spent.
    """

    def __init__(self, database: Database, state_path: Path) -> None:
        super().__init__(state_path / LEDGER_FILE)
        self._database = database

    @override
    @contextmanager
    def open_transaction(self) -> Iterator[None]:
        position = self._get_position()
        if entries := self._list_missing_entries(position):
            if entries[0].generation != _LEGACY_GENERATION:
                logger.warning(
                    "%s lacks charges, so the faces stored then count as spent", self.path
                )
            self._charge_stored_groups(entries, position["last_group_id"])
        self._record_position()  # The block may raise, and `database` may have been restored.
        with super().open_transaction():
            yield
        self._record_position()

    def get_spent(self) -> PrivacySpent:
        """Return how much of the budget is spent. This writes nothing, and needs no store key."""
        position = self._get_position()
        epsilons = [entry.epsilon for entry in self._list_missing_entries(position)]
        for generation, split, epsilon, is_lost in self._query(
            "SELECT generation, split, max(epsilon) AS total, min(noise_multiplier) = 0 "
            "FROM charges GROUP BY generation, split ORDER BY total DESC, max(rowid) DESC"
        ):
            digests = self.list_digests(generation, split)
            if is_lost:  # Such a generation also claims groups whose slots others have.
                rows = self._query("SELECT digest FROM claims WHERE generation = ?", generation)
                digests = [row["digest"] for row in rows]
            if self._has_stored_group(digests):
                epsilons.append(epsilon)
                break
        latest = self._query("SELECT budget FROM charges ORDER BY rowid DESC LIMIT 1")
        budget = (latest[0] if latest else position)["budget"]
        return PrivacySpent(epsilon=max(epsilons, default=0.0), budget=budget)

    def export_to(self, path: Path) -> None:
        """Write a consistent copy to `path`. Call it after the site's database has been copied."""
        with self._open_file().open_snapshot() as connection:
            write_atomic(path, connection.serialize(), private=True)

    def merge_from(self, path: Path) -> bool:
        """Add the rows of the exported ledger `path`, which never lowers a charge.

        Return whether this file is the source of that export and has all of its charges. If not,
        the site may have been charged elsewhere since the export.

        Raises:
            StorageError: `path` is not a ledger that this version can read.
        """
        tables = _read_tables(path)
        known_ids = {row["id"] for row in self._query("SELECT id FROM charges")}
        is_source = self._query("SELECT * FROM file_id") == tables["file_id"]
        with super().open_transaction():
            for table in MERGED_TABLES:
                if rows := tables[table]:
                    self._insert(f"{table} VALUES ({', '.join('?' * len(rows[0]))})", rows)
        return is_source and all(row["id"] in known_ids for row in tables["charges"])

    def mark_charges_lost(self) -> bool:
        """Make all stored groups count as spent, and return whether there are any.

        This changes only the site's database. The ledger follows at its next transaction.
        """
        with self._database.open_transaction() as connection:
            cursor = connection.execute(
                "UPDATE ledger_position SET charge_id = ?, last_group_id = stored.last_id "
                "FROM (SELECT max(id) AS last_id FROM sightings) AS stored "
                "WHERE stored.last_id IS NOT NULL",
                [generate_id()],
            )
            return cursor.rowcount > 0

    def select_unspent_days(self, days: Iterable[date]) -> list[date]:
        """Return those of `days` that neither the ledger nor the site's database excludes."""
        released_days = set(self.list_released_days())
        last_spent_day = self._get_position()["last_spent_day"] or ""
        return [
            day for day in days if day not in released_days and day.isoformat() > last_spent_day
        ]

    def mark_days_spent(self, last_day: date) -> None:
        """Exclude all days up to `last_day`. This changes only the site's database."""
        with self._database.open_transaction() as connection:
            connection.execute(
                "UPDATE ledger_position SET last_spent_day = max(coalesce(last_spent_day, ''), ?)",
                [last_day.isoformat()],
            )

    def _list_missing_entries(self, position: sqlite3.Row) -> list[LedgerEntry]:
        """Return the entries that account for what the site has spent and the ledger lacks."""
        charge_id = position["charge_id"]
        if charge_id is None or self._query("SELECT 1 FROM charges WHERE id = ?", charge_id):
            return []
        if not charge_id.startswith(_LEGACY_GENERATION):
            return _create_loss_entries(position)
        with self._database.open_snapshot() as connection:
            rows = connection.execute("SELECT rowid, * FROM ledger ORDER BY rowid").fetchall()
        return [
            LedgerEntry(
                id=f"{_LEGACY_GENERATION}-{row['rowid']}",
                generation=_LEGACY_GENERATION,
                split=DataSplit(row["use"]),
                charge=PrivacyCharge(row["noise"], row["rate"], row["steps"]),
                epsilon=row["epsilon"],
                budget=row["budget"],
            )
            for row in rows
        ]

    def _charge_stored_groups(self, entries: list[LedgerEntry], last_group_id: int) -> None:
        """Add `entries` of one generation, which has used all groups up to `last_group_id`."""
        generation = entries[0].generation
        with super().open_transaction(), self._database.open_snapshot() as connection:
            self.add_slots(generation, SlotRepository(self._database).list_slots(last_group_id))
            rows = connection.execute("SELECT digest FROM sightings WHERE id <= ?", [last_group_id])
            self._add_claims(generation, [row["digest"] for row in rows])
            for entry in entries:
                self.add_entry(entry)

    def _has_stored_group(self, digests: list[bytes]) -> bool:
        query = "SELECT 1 FROM sightings WHERE digest = ?"
        with self._database.open_snapshot() as connection:
            return any(connection.execute(query, [digest]).fetchone() for digest in digests)

    def _get_position(self) -> sqlite3.Row:
        with self._database.open_snapshot() as connection:
            position: sqlite3.Row = connection.execute("SELECT * FROM ledger_position").fetchone()
        return position

    def _record_position(self) -> None:
        latest = self._query("SELECT id, budget FROM charges ORDER BY rowid DESC LIMIT 1")
        if latest and latest[0]["id"] != self._get_position()["charge_id"]:
            with self._database.open_transaction() as connection:
                connection.execute(
                    "UPDATE ledger_position SET charge_id = ?, budget = ?, last_group_id = "
                    "max(last_group_id, (SELECT coalesce(max(id), 0) FROM sightings))",
                    latest[0],
                )


def _create_loss_entries(position: sqlite3.Row) -> list[LedgerEntry]:
    """Return a generation whose charges are unknown, and which is shown as having spent all."""
    generation = generate_id()
    budget = position["budget"] or DEFAULT_EPSILON
    return [
        LedgerEntry(
            generation=generation,
            split=split,
            charge=_UNBOUNDED_CHARGE,
            epsilon=budget,
            budget=budget,
        )
        for split in DataSplit
    ]


def _read_tables(path: Path) -> dict[str, list[sqlite3.Row]]:
    ledger = Database(path)
    ledger.migrate(MIGRATIONS)
    with ledger.open_snapshot() as connection:
        return {
            table: connection.execute(f"SELECT * FROM {table}").fetchall()  # noqa: S608 - constant
            for table in (*MERGED_TABLES, "file_id")
        }
