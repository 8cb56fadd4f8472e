"""The privacy ledger's own database: generations of crop groups, charges, and released days.

Rows are only appended, and their keys are unique across copies, so two copies merge as a union.
"""

import secrets
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import NamedTuple

from fedmask.storage.database import Database
from fedmask_client.storage.slots import Slot
from fedmask_client.storage.splits import DataSplit

MERGED_TABLES = ("slots", "claims", "charges", "released_days")
MIGRATIONS = (
    """
    -- The members of each generation, fixed when it is sealed.
    CREATE TABLE slots (
        digest BLOB NOT NULL,
        split TEXT NOT NULL,  -- a DataSplit
        is_labeled INTEGER NOT NULL,
        generation TEXT NOT NULL,
        PRIMARY KEY (digest, is_labeled)
    );
    CREATE INDEX slots_by_generation ON slots (generation, split);

    -- The generations that have used a group's content. Only a merge can add a second one.
    CREATE TABLE claims (
        digest BLOB NOT NULL,
        generation TEXT NOT NULL,
        PRIMARY KEY (digest, generation)
    ) WITHOUT ROWID;

    CREATE TABLE charges (
        id TEXT PRIMARY KEY,
        generation TEXT NOT NULL,
        split TEXT NOT NULL,
        noise_multiplier REAL NOT NULL,
        sample_rate REAL NOT NULL,
        steps INTEGER NOT NULL,
        epsilon REAL NOT NULL,  -- the total of this generation and split, including this charge
        budget REAL NOT NULL
    );
    CREATE INDEX charges_by_generation ON charges (generation, split);

    -- Identifies this file and its exports. A merge does not copy it.
    CREATE TABLE file_id (id BLOB NOT NULL);
    INSERT INTO file_id VALUES (randomblob(16));
    """,
    """
    -- The UTC days, as YYYY-MM-DD, whose mask rates the site has released.
    CREATE TABLE released_days (day TEXT PRIMARY KEY) WITHOUT ROWID;
    """,
)

_ID_BYTES = 16


class PrivacyCharge(NamedTuple):
    """`steps` applications of the Gaussian mechanism, each to a Poisson sample."""

    noise_multiplier: float
    sample_rate: float
    steps: int


def generate_id() -> str:
    """Return a new ID for a generation or a charge."""
    return secrets.token_hex(_ID_BYTES)


@dataclass(frozen=True, kw_only=True)
class LedgerEntry:
    """A charge against one split of a generation, after which `epsilon` of `budget` is spent."""

    generation: str
    split: DataSplit
    charge: PrivacyCharge
    epsilon: float
    budget: float
    id: str = field(default_factory=generate_id)


class LedgerFile:
    """A ledger in the SQLite file `path`, which is created when it is first needed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = Database(path)
        self._is_migrated = False

    def open_transaction(self) -> AbstractContextManager[object]:
        """Exclude other writers for the block. Its changes are durable when it ends."""
        return self._open_file().open_transaction()

    def get_current_generation(self) -> str | None:
        """Return the generation of the latest charge."""
        rows = self._query("SELECT generation FROM charges ORDER BY rowid DESC LIMIT 1")
        return rows[0]["generation"] if rows else None

    def list_charges(self, generation: str, split: DataSplit) -> list[PrivacyCharge]:
        """Return the charges against one split of `generation`."""
        rows = self._query(
            "SELECT noise_multiplier, sample_rate, steps FROM charges "
            "WHERE generation = ? AND split = ?",
            generation,
            split,
        )
        return [PrivacyCharge(*row) for row in rows]

    def list_digests(self, generation: str, split: DataSplit) -> list[bytes]:
        """Return the groups in one split of `generation`, in the order in which they were added."""
        # Importing an older ledger twice can add both slots of a track to one generation.
        query = (
            "SELECT digest FROM slots WHERE generation = ? AND split = ? "
            "GROUP BY digest ORDER BY min(rowid)"
        )
        return [row["digest"] for row in self._query(query, generation, split)]

    def select_new_slots(self, slots: Iterable[Slot]) -> list[Slot]:
        """Return those of `slots` that no generation has had. Removing a label renews none."""
        query = "SELECT 1 FROM slots WHERE digest = ? AND is_labeled >= ?"
        with self._open_file().open_snapshot() as connection:
            return [
                slot
                for slot in slots
                if not connection.execute(query, [slot.digest, slot.is_labeled]).fetchone()
            ]

    def add_slots(self, generation: str, slots: Iterable[Slot]) -> None:
        """Add `slots` to `generation`, except those that a generation already has."""
        rows = [(slot.digest, slot.split, slot.is_labeled, generation) for slot in slots]
        self._insert("slots VALUES (?, ?, ?, ?)", rows)

    def add_entry(self, entry: LedgerEntry) -> None:
        """Append `entry`, unless the ledger has its ID."""
        row = (entry.id, entry.generation, entry.split, *entry.charge, entry.epsilon, entry.budget)
        self._insert("charges VALUES (?, ?, ?, ?, ?, ?, ?, ?)", [row])

    def claim_groups(self, generation: str, digests: Iterable[bytes]) -> set[bytes]:
        """Bind to `generation`, and return, those of `digests` that no other generation used."""
        query = "SELECT 1 FROM claims WHERE digest = ? AND generation != ?"
        with self._open_file().open_transaction() as connection:
            available = {
                digest
                for digest in digests
                if not connection.execute(query, [digest, generation]).fetchone()
            }
            self._add_claims(generation, available)
        return available

    def list_released_days(self) -> list[date]:
        """Return the days whose mask rates have been released, oldest first."""
        rows = self._query("SELECT day FROM released_days ORDER BY day")
        return [date.fromisoformat(row["day"]) for row in rows]

    def add_released_days(self, days: Iterable[date]) -> bool:
        """Record all of `days` durably, or none if one is released. Return whether it did."""
        new_days = set(days)
        with self._open_file().open_transaction():
            if not new_days.isdisjoint(self.list_released_days()):
                return False
            self._insert("released_days VALUES (?)", [[day.isoformat()] for day in new_days])
        return True

    def _add_claims(self, generation: str, digests: Iterable[bytes]) -> None:
        self._insert("claims VALUES (?, ?)", [(digest, generation) for digest in digests])

    def _insert(self, target: str, rows: Iterable[Sequence[object]]) -> None:
        with self._open_file().open_transaction() as connection:
            connection.executemany(f"INSERT OR IGNORE INTO {target}", rows)

    def _query(self, query: str, *parameters: object) -> list[sqlite3.Row]:
        if not self.path.exists():
            return []
        with self._open_file().open_snapshot() as connection:
            return connection.execute(query, parameters).fetchall()

    def _open_file(self) -> Database:
        if not self.path.exists():
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            Database.create(self.path, MIGRATIONS)
            self._is_migrated = False
        if not self._is_migrated:
            self._file.migrate(MIGRATIONS)
            self._is_migrated = True
        return self._file
