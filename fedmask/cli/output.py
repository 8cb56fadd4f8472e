"""A command's results: its report on standard output, and its data issues on standard error."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import is_dataclass
from typing import Any

import typer

from fedmask.cli.formatting import format_report, get_terminal_width
from fedmask.common.issues import IssueCollector, UnusableDataError, log_issue


def print_report(report: object, *, as_json: bool) -> None:
    """Print a dataclass, or a mapping that may contain dataclasses, as JSON or as text."""
    document = _to_json_value(report)
    if as_json:
        print(json.dumps(document, indent=2))
    else:
        print(format_report(document, max_table_width=get_terminal_width()))


@contextmanager
def report_issues() -> Iterator[IssueCollector]:
    """Yield a collector that logs each issue, and exit with status 1 if any was an error.

    Print the report inside the block, because nothing after it runs in that case.
    """
    issues = IssueCollector(log_issue)
    try:
        yield issues
    except UnusableDataError as error:
        issues.extend(error.issues)
        raise
    if issues.has_errors:
        raise typer.Exit(1)


def _to_json_value(value: object) -> Any:
    if isinstance(value, Mapping):
        return {key: _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    if is_dataclass(value):
        from fedmask.common.schema import to_dict  # `detect` must not load pydantic.

        return to_dict(value)
    return value
