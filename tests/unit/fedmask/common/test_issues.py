import pytest

from fedmask.common.errors import DataError
from fedmask.common.issues import DataIssue, IssueCollector, Severity


def test_each_issue_is_reported_once_in_order():
    reported = []
    issues = IssueCollector(reported.append)
    for message in ("b", "a", "b"):
        issues.add_warning(message)
    assert reported == list(issues) == [DataIssue(Severity.WARNING, text) for text in "ba"]
    assert not issues.has_errors


@pytest.mark.parametrize("error", [DataError("a.jpg: gone"), OSError(2, "gone", "a.jpg")])
def test_input_errors_are_captured(error):
    issues = IssueCollector()
    with issues.capture_errors():
        raise error
    assert list(issues) == [DataIssue(Severity.ERROR, "a.jpg: gone")]
    assert issues.has_errors


def test_programming_errors_propagate():
    with pytest.raises(KeyError), IssueCollector().capture_errors():
        raise KeyError
