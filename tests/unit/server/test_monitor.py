import logging
from types import SimpleNamespace

import pytest

from fedmask_server import monitor as monitor_module
from fedmask_server.federation.monitor import Change, ClientReport, WaitCause, WaitReason
from fedmask_server.monitor import ActivityMonitor
from fedmask_server.storage.site_reports import SiteReportRepository
from tests.helpers.server import make_round_record

REASON = WaitReason(WaitCause.ATTEMPT_FAILED, "round 1 is waiting: Gate 4: did not answer")
CHARGED_REASON = REASON._replace(cause=WaitCause.CHARGED_ATTEMPT_FAILED)


@pytest.fixture
def monitor(server_directory):
    return ActivityMonitor(server_directory)


@pytest.fixture
def measure_wait(monitor, monkeypatch):
    """A function that returns the seconds that `monitor` waits, on a virtual clock."""
    sleeps = []
    clock = SimpleNamespace(monotonic=lambda: sum(sleeps), sleep=sleeps.append)
    monkeypatch.setattr(monitor_module, "time", clock)

    def wait_for_retry(reason, change=None):
        sleeps.clear()
        monitor.wait_for_retry(reason, lambda: change)
        return sum(sleeps)

    return wait_for_retry


def test_wait_reason_is_reported_once_and_cleared_by_a_round(
    server_directory, monitor, measure_wait, caplog
):
    caplog.set_level(logging.INFO, "fedmask")
    activity = server_directory.activity
    for _ in range(2):
        measure_wait(REASON)
    assert caplog.messages == ["Round 1 is waiting: Gate 4: did not answer"]
    assert activity.get_wait_reason() == REASON
    assert activity.get_description() == REASON.detail

    monitor.report_round_started(1)
    assert activity.get_wait_reason() is None
    assert activity.get_description() == "running round 1"

    measure_wait(REASON)
    assert activity.get_wait_reason() == REASON


@pytest.mark.parametrize("change", Change)
def test_change_ends_the_wait(measure_wait, change):
    assert measure_wait(REASON, change) == 0


@pytest.mark.parametrize(("site_count", "expected_seconds"), [(3, 30), (30, 150), (300, 900)])
def test_idle_server_with_more_sites_retries_less_often(
    monitor, measure_wait, site_count, expected_seconds
):
    monitor.report_clients({str(index): ClientReport() for index in range(site_count)})
    assert max(measure_wait(REASON) for _ in range(13)) == expected_seconds
    measure_wait(REASON, Change.CONTROL)
    assert measure_wait(REASON) == 0.5


def test_repeated_charged_failures_wait_even_if_a_site_reconnects(monitor, measure_wait):
    assert [measure_wait(CHARGED_REASON, Change.CLIENTS) for _ in range(3)] == [0, 15, 30]
    assert measure_wait(CHARGED_REASON, Change.CONTROL) == 0

    state = SimpleNamespace(last_round=make_round_record(1), completed_rounds=1)
    monitor.report_round_completed(state)
    assert measure_wait(CHARGED_REASON, Change.CLIENTS) == 0


def test_late_site_is_logged_once_and_its_versions_outlast_a_restart(
    server_directory, monitor, caplog
):
    for late_reason in (None, "is slow", "is slower"):
        monitor.report_clients({"a": ClientReport("1.0", 3, late_reason, "spent")})
    assert caplog.messages == ["Site a is late: is slow"]

    ActivityMonitor(server_directory).report_clients({"a": ClientReport()})
    reports = SiteReportRepository(server_directory.database).get_reports()
    assert reports == {"a": ClientReport("1.0", 3)}


def test_resuming_clears_the_pause_from_the_status(server_directory, measure_wait):
    measure_wait(WaitReason(WaitCause.PAUSED, "paused"), Change.CONTROL)

    assert server_directory.activity.get_wait_reason() is None
