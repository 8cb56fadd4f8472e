"""Problems with single input files, which do not stop the processing of the other files."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum

from fedmask.common.errors import DataError, FedmaskError, format_error
from fedmask.common.logging import logger


class Severity(IntEnum):
    """An `ERROR` means that a file was skipped, and makes the command exit with status 1."""

    WARNING = logging.WARNING
    ERROR = logging.ERROR


@dataclass(frozen=True)
class DataIssue:
    """One problem. `message` names the file, the cause and the remedy."""

    severity: Severity
    message: str


class UnusableDataError(DataError):
    """A reader cannot return a result. `issues` holds the problems that it had found by then."""

    def __init__(
        self, cause: str, remedy: str | None = None, issues: Iterable[DataIssue] = ()
    ) -> None:
        super().__init__(cause, remedy)
        self.issues = tuple(issues)


class IssueCollector:
    """Collects the issues of one operation in order, without duplicates.

    Args:
        on_issue: Called with each new issue, so that a long job can report it at once.
    """

    def __init__(self, on_issue: Callable[[DataIssue], None] | None = None) -> None:
        self._issues: dict[DataIssue, None] = {}
        self._on_issue = on_issue

    def __iter__(self) -> Iterator[DataIssue]:
        return iter(self._issues)

    @property
    def has_errors(self) -> bool:
        """Whether any issue has the severity `ERROR`."""
        return any(issue.severity is Severity.ERROR for issue in self._issues)

    def extend(self, issues: Iterable[DataIssue]) -> None:
        """Add the issues that have not been collected yet."""
        for issue in issues:
            if issue not in self._issues:
                self._issues[issue] = None
                if self._on_issue:
                    self._on_issue(issue)

    def add_warning(self, message: str) -> None:
        """Add an issue that does not change the exit status."""
        self.extend([DataIssue(Severity.WARNING, message)])

    def add_error(self, message: str) -> None:
        """Add an issue that makes the command exit with status 1."""
        self.extend([DataIssue(Severity.ERROR, message)])

    @contextmanager
    def capture_errors(self) -> Iterator[None]:
        """Suppress a `FedmaskError` or `OSError` in the block, and add it as an error."""
        try:
            yield
        except (FedmaskError, OSError) as error:
            self.add_error(format_error(error))


def log_issue(issue: DataIssue) -> None:
    """Log `issue` at the level of its severity."""
    logger.log(issue.severity, "%s", issue.message)
