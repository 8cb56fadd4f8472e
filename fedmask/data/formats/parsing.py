"""The types and the error conversion that the parsers of structured documents share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from fedmask.common.errors import DataError
from fedmask.common.issues import IssueCollector

type JsonObject = dict[str, Any]

_MAX_LISTED_ERRORS = 20


class Face(NamedTuple):
    """A class name and a box, in the coordinates of the format."""

    class_name: str
    xyxy: list[float]


@contextmanager
def summarize_errors(path: Path, issues: IssueCollector) -> Iterator[IssueCollector]:
    """Yield a collector for the errors of one file, and add the first of them to `issues`.

    An export without its images would otherwise give one line for each image.
    """
    file_issues = IssueCollector()
    try:
        yield file_issues
    finally:
        errors = list(file_issues)
        issues.extend(errors[:_MAX_LISTED_ERRORS])
        if omitted_count := len(errors[_MAX_LISTED_ERRORS:]):
            issues.add_error(
                f"{path}: {omitted_count} more images have errors; if the export has no images, "
                "copy them into its directory"
            )


@contextmanager
def convert_parse_errors(source: Path | str, format_name: str) -> Iterator[None]:
    """Raise `DataError` if the block fails on a missing key or a value of the wrong type."""
    try:
        yield
    except KeyError as error:
        raise DataError(f"{source}: not valid {format_name} ({error} is missing)") from None
    except (TypeError, ValueError, AttributeError, IndexError, ArithmeticError) as error:
        raise DataError(f"{source}: not valid {format_name} ({error})") from None
