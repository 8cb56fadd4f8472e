import json
import sys
from dataclasses import dataclass
from typing import Annotated

import pytest
import typer
from pydantic import Field

from fedmask.cli.output import print_report, report_issues
from fedmask.common.issues import DataIssue, Severity, UnusableDataError


@dataclass(frozen=True)
class Row:
    image_count: Annotated[int, Field(serialization_alias="pictures")]


@pytest.mark.parametrize(
    ("report", "expected"),
    [(Row(1), {"pictures": 1}), ({"rows": (Row(2),)}, {"rows": [{"pictures": 2}]})],
)
def test_dataclasses_are_printed_with_aliases(capsys, report, expected):
    print_report(report, as_json=True)
    assert json.loads(capsys.readouterr().out) == expected


@pytest.mark.parametrize(
    ("is_terminal", "expected"), [(True, "  pictures 2\n"), (False, "  pictures\n         2\n")]
)
def test_only_a_terminal_limits_table_width(capsys, monkeypatch, is_terminal, expected):
    monkeypatch.setenv("COLUMNS", "5")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    print_report({"rows": [Row(2)]}, as_json=False)
    assert capsys.readouterr().out == "rows\n" + expected


def test_warning_is_logged_at_once_and_does_not_exit(caplog):
    with report_issues() as issues:
        issues.add_warning("a.jpg: has no labels")
        assert caplog.messages == ["a.jpg: has no labels"]


def test_error_exits_with_status_1():
    with pytest.raises(typer.Exit) as raised, report_issues() as issues:
        issues.add_error("a.jpg: damaged")
    assert raised.value.exit_code == 1


def test_issues_of_unusable_data_are_logged_once(caplog):
    first = DataIssue(Severity.ERROR, "first")
    second = DataIssue(Severity.WARNING, "second")

    def fail_after_first_issue():
        with report_issues() as issues:
            issues.extend([first])
            raise UnusableDataError("no images", issues=[first, second])

    with pytest.raises(UnusableDataError):
        fail_after_first_issue()
    assert caplog.messages == ["first", "second"]
