"""Counts and reports as CSV files for spreadsheets.

Each file starts with a byte-order mark, so that spreadsheets read UTF-8. A camera's name starts
with a letter or a digit, so no spreadsheet evaluates it as a formula.
"""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from fedmask_client.monitoring.reports import RateSummary, Report
from fedmask_client.storage.counts import COUNT_COLUMNS, CountRepository, CountRow

WHOLE_SITE = "(all cameras)"

_MASK_RATE_DECIMALS = 4
_STEPS_PER_CHUNK = 256
_BYTE_ORDER_MARK = "".encode("utf-8-sig")
_REPORT_COLUMNS = (
    *("period", "start", "end", "camera"),
    *COUNT_COLUMNS,
    *("not_a_face", "mask_rate", "estimate", "low", "high", "basis", "labels"),
)


def encode_counts_csv(rows: Iterable[CountRow]) -> bytes:
    """Encode `rows` with ISO times in UTC."""
    header = ["time", "camera", *COUNT_COLUMNS, "mask_rate"]
    return _BYTE_ORDER_MARK + _encode_rows([header, *map(_format_counts, rows)])


def stream_counts_csv(
    counts: CountRepository, first_minute: int, step_minutes: int
) -> Iterator[bytes]:
    """Yield the file of `encode_counts_csv` in chunks, for the counts from `first_minute` on."""
    yield encode_counts_csv([])
    counted_minutes = counts.get_counted_minutes()
    start = max(first_minute, counted_minutes.start)
    while start < counted_minutes.stop:
        stop = (start // step_minutes + _STEPS_PER_CHUNK) * step_minutes
        rows = counts.list_counts_in_range(range(start, stop), step_minutes)
        yield _encode_rows(map(_format_counts, rows))
        start = stop


def encode_report_csv(report: Report) -> bytes:
    """Encode the totals, and then the periods. Times are local, with their offset."""
    totals = [_format_summary("total", row) for row in [report.total, *report.cameras]]
    periods = [
        _format_summary(report.step, row) for row in [*report.periods, *report.camera_periods]
    ]
    return _BYTE_ORDER_MARK + _encode_rows([_REPORT_COLUMNS, *totals, *periods])


def _format_counts(row: CountRow) -> list[object]:
    iso_time = datetime.fromtimestamp(row["time"], UTC).isoformat()
    counts = [row[column] for column in COUNT_COLUMNS]
    return [iso_time, row["camera"], *counts, _round_rate(row["mask_rate"])]


def _format_summary(period: str, row: RateSummary) -> list[object]:
    cells: list[object] = [period, row.start.isoformat(), row.end.isoformat()]
    cells += [row.camera or WHOLE_SITE, *(getattr(row, column) for column in COUNT_COLUMNS)]
    cells += [row.not_a_face, _round_rate(row.mask_rate)]
    if estimate := row.estimate:
        cells += map(_round_rate, (estimate.rate, estimate.low, estimate.high))
        cells += [estimate.basis, estimate.label_count]
    return cells + [None] * (len(_REPORT_COLUMNS) - len(cells))


def _round_rate(rate: float | None) -> float | None:
    return None if rate is None else round(rate, _MASK_RATE_DECIMALS)


def _encode_rows(rows: Iterable[Sequence[object]]) -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    return buffer.getvalue().encode()
