"""The round loop and secure aggregation, with slow clients on a virtual clock."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pytest

from fedmask import __version__
from fedmask.federation.adapter import GradientSum
from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask.federation.evaluation import EvaluationTable
from fedmask.federation.messages import GradientConfig, Publish
from fedmask.flower.grids import SimulatedGrid, get_client_name
from fedmask.flower.messages import RECORD_NAME
from fedmask_server.federation.aggregation import SecureAggregator
from fedmask_server.federation.monitor import Change, WaitCause, WaitReason
from fedmask_server.federation.pace import PaceConfig, Pacer
from fedmask_server.federation.state import ServerState
from fedmask_server.federation.state_store import MemoryStateStore
from tests.helpers.federation import (
    FixedAdapterTasks,
    FixedTasks,
    RecordingGrid,
    create_masked_grid,
)
from tests.helpers.server import RecordingMonitor, load_server_config, run_server_app
from tests.helpers.timed_grid import TimedGrid

CONFIG = load_server_config("steps=2")
WEIGHTS = {
    name: np.ones(2, np.float32)
    for name in ("norm.weight", "norm.bias", "norm.running_mean", "conv.weight")
}
STATE = ServerState(model_config=CONFIG.model, candidate=WEIGHTS, published=WEIGHTS)
GRADIENT_SUM = GradientSum(np.array([4.0, -4, 2, 8]), 100, 1)
TABLES = [EvaluationTable(80, 6, 2, 12)] * 99
REPLY_SECONDS = 0.1
ROUND_SECONDS = 16 * REPLY_SECONDS  # a delivery, and three attempts of five stages
SLOW_LINK = {"publish": 1400, "contribute": 15, "*": 4}  # about 2 kB/s
PAUSED = WaitReason(WaitCause.PAUSED, "paused")


@dataclass(kw_only=True)
class BudgetedTasks(FixedAdapterTasks):
    def check_offer(self, offer):
        if isinstance(offer.task_config, GradientConfig) and not self.gradient_sums:
            raise RequestRejectedError(RejectionCode.PRIVACY_BUDGET_EXHAUSTED, "spent")


class TimedMonitor(RecordingMonitor):
    """Waits on the grid's clock, and records when rounds end and why clients were late."""

    def __init__(self, grid):
        super().__init__()
        self.grid = grid
        self.on_round = lambda round_number: None
        self.end_times = [0]
        self.late_reasons = {}
        self.wait_details = []
        self.changes = []

    def report_round_completed(self, state):
        super().report_round_completed(state)
        self.end_times.append(self.grid.time)
        self.on_round(state.completed_rounds)

    def report_clients(self, reports):
        super().report_clients(reports)
        for name, report in reports.items():
            if report.late_reason:
                self.late_reasons.setdefault(name, report.late_reason)

    def wait_for_retry(self, reason, detect_change):
        self.wait_causes.append(reason.cause)
        self.wait_details.append(reason.detail)
        assert len(self.wait_causes) < 20, reason
        self.on_wait()
        deadline = self.grid.time + 300
        while not (change := detect_change()) and self.grid.time < deadline:
            self.grid.time += 1
        self.changes.append(change)


class Federation:
    """Clients with one-letter names, and a server with the default limits."""

    def __init__(self, names="abcd", *, is_full_model=False):
        self.config = CONFIG
        if is_full_model:
            self.config = load_server_config("privacy.mode=full_model", "gates=false")
            delta = {name: np.full(2, 1e-4) for name in WEIGHTS}
            self.tasks = {name: FixedTasks(delta=delta, tables=list(TABLES)) for name in names}
        else:
            self.tasks = {
                name: BudgetedTasks(gradient_sums=[GRADIENT_SUM] * 99, tables=list(TABLES))
                for name in names
            }
        self.grid = TimedGrid(create_masked_grid(self.tasks), REPLY_SECONDS)
        self.monitor = TimedMonitor(self.grid)
        self.store = MemoryStateStore(STATE)

    def configure_aggregators(self, **changes):
        for name, client in self.grid.clients.items():
            aggregator = replace(client.aggregator, **changes)
            self.grid.clients[name] = replace(client, aggregator=aggregator)

    def run_rounds(self, round_count, *, get_pause_reason=lambda: None, **config_changes):
        """Return each round's participants as one string."""
        config = replace(self.config, rounds=round_count, **config_changes)
        run_server_app(
            config,
            self.grid,
            self.store,
            self.monitor,
            aggregator=SecureAggregator(min_clients=3),
            load_reference_sets=list,
            pacer=Pacer(PaceConfig.from_settings(config), self.grid.get_time),
            get_pause_reason=get_pause_reason,
        )
        return ["".join(record.participants) for record in self.monitor.completed_records]

    def list_round_seconds(self):
        return [end - start for start, end in pairwise(self.monitor.end_times)]

    def list_sent_versions(self, name):
        return [
            header.version
            for recipient, header in self.grid.requests
            if recipient == name and isinstance(header, Publish)
        ]


def test_prompt_sites_all_take_part_without_any_extra_wait():
    federation = Federation()
    assert federation.run_rounds(2) == ["abcd"] * 2
    assert federation.list_round_seconds() == pytest.approx([ROUND_SECONDS] * 2)
    assert federation.monitor.late_reasons == {}
    assert {report.model_version for report in federation.monitor.reports.values()} == {2}


def test_slow_download_continues_in_the_background_and_is_named():
    federation = Federation()
    federation.grid.delays["d"] = SLOW_LINK
    assert federation.run_rounds(3) == ["abc"] * 3
    first_seconds, *later_seconds = federation.list_round_seconds()
    assert first_seconds == pytest.approx(ROUND_SECONDS + REPLY_SECONDS + CONFIG.grace_seconds)
    assert later_seconds == pytest.approx([ROUND_SECONDS] * 2)
    reason = "is still downloading model version 0, which took its peers 0.1 s"
    assert federation.monitor.late_reasons == {"d": reason}
    assert federation.monitor.completed_records[-1].dropouts == {"d": reason}
    assert federation.list_sent_versions("d") == [0]
    assert federation.monitor.delivery_details[-1] == "stopping before d received the last model"


@pytest.mark.parametrize("reply_seconds", [0.5, 4])
def test_site_on_a_slow_link_at_most_doubles_the_time_of_rounds(reply_seconds):
    federation = Federation()
    federation.grid.delays["d"] = {"*": reply_seconds}
    federation.run_rounds(4)
    _, *later_seconds = federation.list_round_seconds()
    assert np.mean(later_seconds) <= 2 * ROUND_SECONDS
    # It is charged only for the sums that it is in.
    records = federation.monitor.completed_records
    charged_rounds = {request.offer.round_number for request in federation.tasks["d"].requests}
    assert charged_rounds == {item.round_number for item in records if "d" in item.participants}
    assert federation.monitor.reports["d"].model_version == 4


def test_two_slow_sites_of_six_do_not_hold_up_the_others():
    federation = Federation("abcdef")
    federation.grid.delays.update(e={"*": 1}, f={"*": 1})
    federation.run_rounds(3)
    assert np.median(federation.list_round_seconds()) <= 2 * ROUND_SECONDS


def test_site_takes_part_again_when_its_link_recovers():
    federation = Federation()
    federation.grid.delays["d"] = {"*": 5}
    federation.monitor.on_round = lambda _: federation.grid.delays.clear()
    assert federation.run_rounds(4) == ["abc", "abc", "abcd", "abcd"]
    assert federation.list_sent_versions("d") == [0, 2, 3, 4]
    assert federation.monitor.reports["d"].late_reason is None


def test_large_site_is_awaited_for_its_task_in_every_round():
    federation = Federation()
    federation.grid.delays["d"]["contribute"] = 32
    assert federation.run_rounds(3) == ["abcd"] * 3
    assert [record.dropouts for record in federation.monitor.completed_records] == [{}] * 3


def test_very_large_site_loses_one_step_and_then_trains_in_the_inclusive_rounds():
    federation = Federation()
    federation.grid.delays["d"]["contribute"] = 64
    participants = federation.run_rounds(4, straggler_interval=1)
    assert participants == ["abc", "abc", "abcd", "abc"]
    assert [request.offer.round_number for request in federation.tasks["d"].requests] == [
        1,
        3,
        3,
        3,
    ]
    assert "last task took too long" in federation.monitor.reports["d"].late_reason
    assert federation.list_round_seconds()[-1] == pytest.approx(ROUND_SECONDS)


def test_site_with_slow_tasks_is_awaited_when_the_cohort_needs_it():
    federation = Federation()
    federation.grid.delays["d"]["contribute"] = 64
    del federation.tasks["c"].gradient_sums[4:]
    assert federation.run_rounds(3) == ["abc", "abc", "abd"]


def test_inclusive_round_waits_for_a_slow_link():
    federation = Federation()
    federation.grid.delays["d"] = SLOW_LINK | {"publish": 50}
    assert federation.run_rounds(4, straggler_interval=1) == ["abc", "abc", "abcd", "abc"]


def test_cohort_of_three_waits_for_its_slow_site_and_names_it():
    federation = Federation("abc")
    federation.grid.delays["c"] = SLOW_LINK | {"publish": 200}
    assert federation.run_rounds(2) == ["abc"] * 2
    assert federation.monitor.wait_causes == []
    assert federation.monitor.delivery_details[0] == "sending model version 0 to c"
    assert list(federation.monitor.late_reasons) == ["c"]


def test_download_that_exceeds_the_deadline_is_not_restarted():
    federation = Federation("abc")
    federation.grid.delays["c"]["publish"] = 100
    assert federation.run_rounds(1, stage_timeout=30) == ["abc"]
    assert federation.monitor.wait_details == ["waiting for late sites: c"]
    assert federation.monitor.changes == [Change.CLIENTS]
    assert federation.list_sent_versions("c") == [0, 1]


def test_deadline_bounds_the_wait_for_a_site_that_never_replies():
    federation = Federation()
    federation.grid.delays["d"]["contribute"] = math.inf
    assert federation.run_rounds(3, stage_timeout=10, straggler_interval=0) == ["abc"] * 3
    assert federation.monitor.end_times[-1] < 10 + 3 * ROUND_SECONDS


def test_equally_slow_sites_are_not_late():
    federation = Federation()
    for index, name in enumerate("abcd"):
        federation.grid.delays[name] = {"publish": 350 + 50 * index, "*": 5 + index}
    assert federation.run_rounds(1) == ["abcd"]
    assert federation.monitor.late_reasons == {}


def test_prompt_rejections_do_not_shorten_the_wait_for_a_quorum():
    federation = Federation("abcdefg")
    for name in "abcd":
        federation.tasks[name].gradient_sums.clear()
    for name in "efg":
        federation.grid.delays[name]["offer"] = 20
    assert federation.run_rounds(1) == ["efg"]


def test_sites_that_need_a_larger_cohort_get_an_inclusive_round():
    federation = Federation("abcde")
    federation.configure_aggregators(
        min_cohort=4
    )  # It takes five sites to make that the threshold.
    federation.grid.delays["e"] = {"*": 10}
    assert federation.run_rounds(1) == ["abcde"]
    assert federation.monitor.wait_causes == [WaitCause.ATTEMPT_FAILED]


def test_full_model_round_waits_for_the_whole_roster():
    federation = Federation(is_full_model=True)
    federation.configure_aggregators(allow_dropouts=False)
    federation.grid.delays["d"] = {"publish": 350, "contribute": 700, "*": 4}
    assert federation.run_rounds(2) == ["abcd"] * 2
    assert federation.monitor.wait_causes == []


def test_paused_server_delivers_models_and_starts_no_round():
    federation = Federation()
    grid = federation.grid
    reconnect_times = [10]

    def get_pause_reason():
        if reconnect_times and grid.time >= reconnect_times[0]:
            reconnect_times.clear()
            grid.reconnect_client("a")
        return PAUSED if grid.time < 100 else None

    assert federation.run_rounds(1, get_pause_reason=get_pause_reason) == ["abcd"]
    assert set(federation.monitor.wait_causes) == {WaitCause.PAUSED}
    assert federation.monitor.changes[-1] is Change.CONTROL
    assert federation.monitor.end_times[1] == pytest.approx(100 + ROUND_SECONDS, abs=1)
    assert federation.list_sent_versions("a") == [0, 0, 1]
    assert federation.list_sent_versions("b") == [0, 1]


def test_download_is_repeated_after_a_reconnection_and_a_rejected_one_is_not():
    federation = Federation("abcde")
    grid = federation.grid
    grid.delays["d"]["publish"] = math.inf

    def reject_model(header, payload):
        raise RequestRejectedError(RejectionCode.MODEL_TOO_LARGE, "too large")

    def reconnect_slow_client(round_number):
        grid.delays.clear()
        grid.reconnect_client("d")

    grid.clients["e"].hooks.on_published = reject_model
    federation.monitor.on_round = reconnect_slow_client
    assert federation.run_rounds(2) == ["abce", "abcde"]
    assert federation.list_sent_versions("d") == [0, 1, 2]
    assert federation.list_sent_versions("e") == [0, 1, 2]
    assert federation.monitor.reports["e"].model_version is None


def test_site_that_keeps_reconnecting_during_its_download_does_not_block_rounds():
    federation = Federation()
    grid = federation.grid
    grid.delays["d"]["publish"] = 1400
    reconnect_times = list(range(100, 0, -1))

    def reconnect_every_second():
        if reconnect_times and grid.time >= reconnect_times[-1]:
            reconnect_times.pop()
            grid.reconnect_client("d")

    assert federation.run_rounds(1, get_pause_reason=reconnect_every_second) == ["abc"]
    assert federation.list_round_seconds()[0] <= 2 * ROUND_SECONDS


def test_lost_delivery_is_repeated_after_a_delay():
    federation = Federation()
    grid = federation.grid
    grid.disconnected.add("d")
    federation.run_rounds(1, get_pause_reason=lambda: PAUSED if grid.time < 70 else None)
    assert federation.list_sent_versions("d") == [0, 0, 0, 1]


def test_site_with_another_protocol_version_is_reported_as_incompatible(monkeypatch):
    federation = Federation()
    grid = federation.grid
    handle_message = grid._handler

    def reply_as_version_1(message, context):
        reply, context = handle_message(message, context)
        if get_client_name(context) == "d":
            reply.content.config_records[RECORD_NAME]["version"] = 1
        return reply, context

    monkeypatch.setattr(grid, "_handler", reply_as_version_1)
    monkeypatch.setattr(RecordingGrid, "pull_messages", SimulatedGrid.pull_messages)
    assert federation.run_rounds(1) == ["abc"]
    reports = federation.monitor.reports
    assert reports["a"].software_version == __version__
    assert reports["d"].software_version == "incompatible"
    assert "upgrade the site" in reports["d"].absence_reason
