import logging
from types import SimpleNamespace

import pytest

from fedmask_server.federation.monitor import WaitCause, WaitReason
from fedmask_simulation.demo.deployment import ChildProcess, DemoFailedError, follow_rounds
from tests.helpers.simulation import make_round_record


def make_child(exit_codes, log_path=None):
    """Build a child whose `poll` returns `exit_codes` in order."""
    return ChildProcess(SimpleNamespace(poll=iter(exit_codes).__next__), log_path)


def test_each_round_is_logged_once_while_the_server_waits_for_sites(server_directory, caplog):
    caplog.set_level(logging.INFO, "fedmask")
    server_directory.rounds.add_round(make_round_record(1, None))
    server_directory.rounds.add_round(make_round_record(2, 0.5))
    server_directory.activity.set_wait_reason(WaitReason(WaitCause.TOO_FEW_CLIENTS, "any text"))
    follow_rounds(server_directory, make_child([None, None, 0]), [])
    assert caplog.messages == [
        "Round 1: 3 sites, not evaluated, not published",
        "Round 2: 3 sites, accuracy 50.0% on 10 tracks or images, not published",
    ]


@pytest.mark.parametrize("cause", [WaitCause.ATTEMPT_FAILED, WaitCause.CHARGED_ATTEMPT_FAILED])
def test_failed_attempt_ends_the_demo(server_directory, cause):
    server_directory.activity.set_wait_reason(WaitReason(cause, "any text"))
    with pytest.raises(DemoFailedError, match="any text"):
        follow_rounds(server_directory, make_child([None, None]), [])


def test_failed_site_is_reported_with_its_last_log_line(server_directory, tmp_path):
    log_path = tmp_path / "site-2.log"
    log_path.write_text("starting\nerror: disk full\n")
    with pytest.raises(DemoFailedError) as raised:
        follow_rounds(server_directory, make_child([None]), [make_child([1], log_path)])
    assert raised.value.cause == "site-2 stopped (error: disk full)"
    assert raised.value.remedy == f"see {log_path}"
