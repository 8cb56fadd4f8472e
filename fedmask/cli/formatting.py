"""The text form of a JSON report: `key: value` lines, indented sections and tables.

No value is truncated or wrapped, so that URLs and paths can be copied and searched for.
"""

import io
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from textwrap import indent

from fedmask.vision.labels import Label

type _Record = Mapping[str, object]

MAX_TABLE_ROWS = 200
"""Longer lists are printed as plain lines, because Rich lays out large tables slowly."""

_INDENT = "  "
_UNLIMITED_WIDTH = 10**9
_CONFUSION_KEY = "confusion"
_CONFUSION_TITLE = "confusion (actual x predicted)"


def get_terminal_width() -> int | None:
    """Return the number of columns of standard output, or None if it is not a terminal."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def format_report(report: _Record, *, max_table_width: int | None = None) -> str:
    """Format a JSON object. A table wider than `max_table_width` becomes one line for each row."""
    return "\n".join(_format_entries(report, max_table_width or _UNLIMITED_WIDTH))


def _format_entries(report: _Record, max_width: int) -> Iterator[str]:
    for key, value in report.items():
        if key == _CONFUSION_KEY and isinstance(value, list):
            yield _format_section(_CONFUSION_TITLE, _name_confusion_cells(value), max_width)
        elif _is_record_list(value) or (isinstance(value, Mapping) and not _is_flat_record(value)):
            yield _format_section(key, value, max_width)
        else:
            yield f"{key}: {_format_value(value)}"


def _format_section(title: str, content: object, max_width: int) -> str:
    """Format a nested object or a list of objects below its title, as a table if possible."""
    body_width = max_width - len(_INDENT)
    if isinstance(content, Mapping):
        table = None
        if all(_is_flat_record(row) for row in content.values()):
            named_rows = [{"": name, **row} for name, row in content.items()]
            table = _format_table(named_rows, body_width)
        body = table or "\n".join(_format_entries(content, body_width))
    else:
        assert isinstance(content, list)
        body = _format_table(content, body_width) or "\n".join(map(_format_value, content))
    return f"{title}\n{indent(body, _INDENT)}"


def _format_table(rows: Sequence[_Record], max_width: int) -> str | None:
    """Align `rows` in columns. Return None if their keys differ, or the table is too large."""
    columns = rows[0].keys()
    if len(rows) > MAX_TABLE_ROWS or any(row.keys() != columns for row in rows):
        return None

    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for column in columns:
        is_numeric = all(_is_number(row[column]) or row[column] is None for row in rows)
        table.add_column(Text(str(column)), justify="right" if is_numeric else "left")
    for row in rows:
        # A Text is printed verbatim, whereas a str is parsed for markup and emoji codes.
        table.add_row(*(Text(_format_value(row[column])) for column in columns))

    buffer = io.StringIO()
    Console(file=buffer, width=_UNLIMITED_WIDTH, force_terminal=False).print(table)
    lines = [line.rstrip() for line in buffer.getvalue().splitlines()]
    if any(cell_len(line) > max_width for line in lines):
        return None
    return "\n".join(lines)


def _name_confusion_cells(confusion: Sequence[Sequence[int]]) -> _Record:
    names = [label.name for label in Label]
    return {
        actual: dict(zip(names, counts, strict=True))
        for actual, counts in zip(names, confusion, strict=True)
    }


def _format_value(value: object) -> str:
    if value in (None, [], {}):
        return "-"
    if isinstance(value, Mapping):
        return ", ".join(f"{key} {_format_value(item)}" for key, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(_format_value, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.4f}"
    return str(value)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_flat_record(value: object) -> bool:
    if not isinstance(value, Mapping):
        return False
    return not any(isinstance(item, Mapping | list) for item in value.values())


def _is_record_list(value: object) -> bool:
    if not isinstance(value, list) or not value:
        return False
    return all(isinstance(item, Mapping) for item in value)
