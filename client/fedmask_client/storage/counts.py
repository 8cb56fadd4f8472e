"""The `counts` table, of people by camera and minute, and its sums in `count_rollups`."""
# ruff: noqa: S608 - queries interpolate only constants and integers

import math
import sqlite3
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, time
from enum import IntEnum
from itertools import pairwise
from typing import Literal, NamedTuple, TypedDict, cast

from fedmask.storage.database import Repository
from fedmask.vision.labels import Label

CountColumn = Literal["no_mask", "mask", "incorrect", "unsure"]
COUNT_COLUMNS: tuple[CountColumn, ...] = ("no_mask", "mask", "incorrect", "unsure")

SECONDS_PER_MINUTE = 60
MINUTES_PER_DAY = 1440

# In minutes; each divides the next. Every time zone's offset is a multiple of 15 minutes.
_DURATIONS = (1, 15, 60, 360, MINUTES_PER_DAY)
_MAX_MINUTE = 2**40
_MAX_TRACK_MINUTES = 7 * MINUTES_PER_DAY

_SUMS = ", ".join(f"sum({column}) AS {column}" for column in COUNT_COLUMNS)
_UPSERT_ROW = (
    ":camera, :model, :kind, :no_mask, :mask, :incorrect, :unsure) ON CONFLICT DO UPDATE SET "
    + ", ".join(f"{column} = {column} + :{column}" for column in COUNT_COLUMNS)
)
_CAMERA_FILTER = "(:camera IS NULL OR camera = :camera)"


class CountKind(IntEnum):
    """What a row of counts holds. The sum over all kinds is the corrected count."""

    WITHOUT_CROPS = 0
    WITH_CROPS = 1  # These tracks can be drawn into the random sample.
    NON_FACES = 2  # Negative: the tracks that review has labeled `not_a_face`.


class CountRow(TypedDict):
    """One camera's corrected counts in the interval that starts at the Unix time `time`.

    `mask_rate` is `mask / (no_mask + mask + incorrect)`, or None if that sum is 0.
    """

    time: int
    camera: str
    no_mask: int
    mask: int
    incorrect: int
    unsure: int
    mask_rate: float | None


class CountGroup(NamedTuple):
    """The counts of one camera, classifier and `CountKind` in a range of minutes."""

    camera: str
    model: str
    kind: int
    no_mask: int
    mask: int
    incorrect: int
    unsure: int


def to_minute(timestamp: float) -> int:
    """Return the number of whole minutes in the Unix time `timestamp`."""
    return int(timestamp // SECONDS_PER_MINUTE)


def get_count_column(label: Label | None) -> CountColumn:
    """Return the column in which a track with `label` is counted."""
    return "unsure" if label is None else COUNT_COLUMNS[label]


class CountRepository(Repository):
    """The counts, which are kept until `forget` erases them."""

    def add_person(
        self,
        camera: str,
        timestamp: float,
        label: Label | None,
        *,
        model: str = "",
        has_crops: bool = False,
    ) -> None:
        """Count one person in the minute of the Unix time `timestamp`. None counts as unsure."""
        kind = CountKind.WITH_CROPS if has_crops else CountKind.WITHOUT_CROPS
        key = {"minute": to_minute(timestamp), "camera": camera, "model": model, "kind": kind}
        self._add_count(key, get_count_column(label), 1)

    def adjust_non_faces(
        self, camera: str, timestamp: float, column: CountColumn, *, model: str, is_non_face: bool
    ) -> None:
        """Subtract one counted track, or undo that. Nothing changes if its count was erased."""
        key = {
            "minute": to_minute(timestamp),
            "camera": camera,
            "model": model,
            "kind": CountKind.NON_FACES,
        }
        with self._database.open_transaction() as connection:
            remaining_count, subtracted_count = connection.execute(
                f"SELECT total({column}), -total({column}) FILTER (WHERE kind = :kind) "
                "FROM counts WHERE minute = :minute AND camera = :camera AND model = :model",
                key,
            ).fetchone()
            if is_non_face and remaining_count > 0:
                self._add_count(key, column, -1)
            elif not is_non_face and subtracted_count > 0:
                self._add_count(key, column, 1)

    def list_counts(self, since: float, interval_minutes: int | None = None) -> list[CountRow]:
        """Sum each camera's counts over intervals, from the minute of `since` on, oldest first.

        Without `interval_minutes`, each camera has one row for the whole time.
        """
        return self.list_counts_in_range(range(to_minute(since), _MAX_MINUTE), interval_minutes)

    def list_counts_in_range(self, minutes: range, interval_minutes: int | None) -> list[CountRow]:
        """Like `list_counts`. Intervals start at multiples of `interval_minutes`."""
        durations = [step for step in _DURATIONS if (interval_minutes or 0) % step == 0]
        with self._database.open_snapshot() as connection:
            rows = connection.execute(
                f"""
                SELECT 60 * coalesce(minute / :interval * :interval, :start) AS time, camera,
                    {_SUMS}, 1.0 * sum(mask) / sum(no_mask + mask + incorrect) AS mask_rate
                FROM ({_select_minutes(minutes, durations)}) GROUP BY time, camera
                """,
                {"interval": interval_minutes, "start": minutes.start},
            )
            return [cast("CountRow", dict(row)) for row in rows]

    def list_groups(self, minutes: range, camera: str | None = None) -> list[CountGroup]:
        """Sum the counts in `minutes` by camera, classifier and kind."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute(
                f"SELECT camera, model, kind, {_SUMS} FROM ({_select_minutes(minutes)}) "
                f"WHERE {_CAMERA_FILTER} GROUP BY camera, model, kind",
                {"camera": camera},
            )
            return [CountGroup(*row) for row in rows]

    def get_counted_minutes(self) -> range:
        """Return the minutes from the first count to the last."""
        with self._database.open_snapshot() as connection:
            first_minute, last_minute = connection.execute(
                "SELECT (SELECT min(minute) FROM counts), (SELECT max(minute) FROM counts)"
            ).fetchone()
        return range(0) if first_minute is None else range(first_minute, last_minute + 1)

    def list_cameras(self) -> list[str]:
        """Return the sorted names of the cameras that have counts, including removed ones."""
        with self._database.open_snapshot() as connection:
            query = "SELECT DISTINCT camera FROM count_rollups WHERE duration = ? ORDER BY camera"
            return [row["camera"] for row in connection.execute(query, [MINUTES_PER_DAY])]

    def sum_labels(self, day: date) -> list[int]:
        """Return the people that all cameras counted on the UTC `day`, by `Label` value.

        These sums leave the site, so they exclude the corrections from review labels.
        """
        first_minute = to_minute(datetime.combine(day, time.min, UTC).timestamp())
        groups = self.list_groups(range(first_minute, first_minute + MINUTES_PER_DAY))
        uncorrected = [group for group in groups if group.kind != CountKind.NON_FACES]
        return [sum(getattr(group, label.name) for group in uncorrected) for label in Label]

    def delete_counts(self, camera: str | None, since: float, until: float) -> int:
        """Delete the minutes that overlap a time range, and return how many people they counted.

        That includes their sampled tracks. With `camera=None`, it applies to all cameras.
        """
        start = math.floor(max(since / SECONDS_PER_MINUTE, -_MAX_MINUTE))
        stop = math.ceil(min(until / SECONDS_PER_MINUTE, _MAX_MINUTE))
        with self._database.open_transaction() as connection:
            groups = self.list_groups(range(start, stop), camera)
            arguments = {"camera": camera, "start": start, "stop": stop, "since": since}
            connection.execute(
                f"DELETE FROM {_get_table_filter(range(start, stop), 1)} AND {_CAMERA_FILTER}",
                arguments,
            )
            connection.execute(
                f"DELETE FROM rate_sample WHERE {_CAMERA_FILTER} AND minute < :stop "
                f"AND minute >= :start - {_MAX_TRACK_MINUTES} "
                "AND (minute >= :start OR ended >= :since)",
                arguments,
            )
            rebuild_rollups(connection, camera, start, stop)
        return sum(getattr(group, column) for group in groups for column in COUNT_COLUMNS)

    def _add_count(self, key: dict[str, object], column: CountColumn, increment: int) -> None:
        row = key | {name: increment if name == column else 0 for name in COUNT_COLUMNS}
        with self._database.open_transaction() as connection:
            connection.execute(f"INSERT INTO counts VALUES (:minute, {_UPSERT_ROW}", row)
            connection.executemany(
                "INSERT INTO count_rollups "
                f"VALUES (:duration, :minute / :duration * :duration, {_UPSERT_ROW}",
                [row | {"duration": duration} for duration in _DURATIONS[1:]],
            )


def rebuild_rollups(
    connection: sqlite3.Connection, camera: str | None, start: int, stop: int
) -> None:
    """Recompute the rollups that overlap the minutes from `start` to `stop`, shortest first."""
    for source_duration, duration in pairwise(_DURATIONS):
        minutes = range(start - start % duration, stop + -stop % duration)
        arguments = {"camera": camera, "duration": duration}
        connection.execute(
            f"DELETE FROM {_get_table_filter(minutes, duration)} AND {_CAMERA_FILTER}",
            arguments,
        )
        connection.execute(
            f"""
            INSERT INTO count_rollups
            SELECT :duration, minute / :duration * :duration, camera, model, kind, {_SUMS}
            FROM {_get_table_filter(minutes, source_duration)} AND {_CAMERA_FILTER}
            GROUP BY 2, camera, model, kind
            """,
            arguments,
        )


def _select_minutes(minutes: range, durations: Sequence[int] = _DURATIONS) -> str:
    """Return a query for the fewest rows of `durations` that cover exactly `minutes`."""
    parts = list(_split_range(minutes, durations)) or [(minutes, 1)]
    return " UNION ALL ".join(
        f"SELECT minute, {', '.join(CountGroup._fields)} FROM {_get_table_filter(*part)}"
        for part in parts
    )


def _split_range(minutes: range, durations: Sequence[int]) -> Iterator[tuple[range, int]]:
    """Yield parts of `minutes`, each with the longest duration to which it is aligned."""
    if not minutes:
        return
    *shorter_durations, duration = durations
    start = minutes.start + -minutes.start % duration
    stop = minutes.stop - minutes.stop % duration
    if start >= stop:
        yield from _split_range(minutes, shorter_durations)
        return
    yield from _split_range(range(minutes.start, start), shorter_durations)
    yield range(start, stop), duration
    yield from _split_range(range(stop, minutes.stop), shorter_durations)


def _get_table_filter(minutes: range, duration: int) -> str:
    """Return the table and the WHERE clause of the rows of `duration` that start in `minutes`."""
    table = "counts WHERE" if duration == 1 else f"count_rollups WHERE duration = {duration:d} AND"
    return f"{table} minute >= {minutes.start:d} AND minute < {minutes.stop:d}"
