"""The fleet's daily mask rates, between real site directories and an honest or dishonest server.

The noise is unseeded, and each tolerance is at least 6 standard deviations.
"""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from types import SimpleNamespace

import pytest

from fedmask.federation.errors import RejectionCode
from fedmask.federation.fleet import create_accumulator
from fedmask.federation.messages import FleetOffer
from fedmask.flower.grids import create_context
from fedmask.flower.transport import GridTransport
from fedmask_client.federation import fleet
from fedmask_client.federation.app import create_client_app
from fedmask_client.federation.hooks import SiteHooks
from fedmask_client.federation.key_rotation import rotate_key
from fedmask_client.federation.site_client import create_site_client
from fedmask_client.privacy import timing
from fedmask_client.storage import backup
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.invite import read_invite
from fedmask_server.enrollment.registration import redeem_invite
from fedmask_server.federation.aggregation import (
    AggregationRequest,
    AttemptFailedError,
    SecureAggregator,
)
from fedmask_server.federation.history_guard import HistoryGuard
from fedmask_server.fleet import collector
from fedmask_server.fleet.report import get_fleet_report
from fedmask_server.history_sync import HistorySynchronizer
from fedmask_server.storage.state_store import DirectoryStateStore
from tests.helpers.federation import ATTEMPT_ID, RecordingGrid, create_client_manager
from tests.helpers.fleet import connect_site
from tests.helpers.fleet_rates import add_counts
from tests.helpers.server import load_server_config
from tests.helpers.waiting import wait_until

TODAY = date(2027, 3, 10)
YESTERDAY = date(2027, 3, 9)


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """The clock of the server and the sites, which the test sets. Replies are not padded."""
    clock = SimpleNamespace(now=datetime(2027, 3, 10, 8, tzinfo=UTC).timestamp())
    for module in (fleet, collector, backup):
        monkeypatch.setattr(module, "time", SimpleNamespace(time=lambda: clock.now))
    monkeypatch.setattr(timing, "time", SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: None))
    return clock


class Federation:
    """Enrolled sites with one-letter names. Each counted 1,000 people yesterday, 80% masked."""

    def __init__(self, server, create_invite, path):
        self.server = server
        self.sites = {}
        self._create_invite = create_invite
        self._path = path

    def add_sites(self, names):
        for name in names:
            invite = read_invite(self._create_invite(name))
            site = self.sites[name] = SiteDirectory.create(self._path / name, invite)
            redeem_invite(self.server, invite.token, site.public_key_pem)
            add_counts(site, YESTERDAY, (150, 800, 50))

    def start_sites(self, groups, *overrides):
        """Start the sites in the keys of `groups`, each with the value as its `fleet.group`."""
        clients = {}
        for names, group in groups.items():
            fingerprints = ",".join(self.sites[name].fingerprint for name in group)
            config = self.sites[names[0]].load_config([f"fleet.group=[{fingerprints}]", *overrides])
            for name in names:
                site = self.sites[name]
                clients[name] = create_site_client(site, config, SiteHooks(site, config))
        return RecordingGrid(clients, {name: self.sites[name].public_key_pem for name in clients})

    def create_collector(self, grid, history_guard=None):
        return collector.FleetCollector(
            self.server, GridTransport(grid), history_guard or HistoryGuard(), stage_timeout=0.05
        )

    def collect_report(self, grid):
        self.create_collector(grid).collect_if_due()
        return get_fleet_report(self.server, 100)


@pytest.fixture
def federation(server_directory, create_invite, tmp_path):
    federation = Federation(server_directory, create_invite, tmp_path)
    federation.add_sites("abc")
    return federation


def request_sum(grid, names, days=(YESTERDAY,), threshold=3):
    """Request any sum, as a dishonest server can. Return the sites' rejection codes by name."""
    clients = create_client_manager(grid)
    clients.select_clients(names)
    offer = FleetOffer(attempt_id=ATTEMPT_ID, days=list(days))
    request = AggregationRequest(offer, b"", create_accumulator(len(days)))
    try:
        SecureAggregator(threshold).aggregate(clients, request)
    except AttemptFailedError:
        assert clients.dropouts
    return {name: dropout.code for name, dropout in clients.dropouts.items()}


def list_reply_kinds(grid):
    return [reply.header.kind for reply in grid.replies]


@pytest.mark.parametrize("mode", ["dp_adapter", "full_model"])
def test_large_site_does_not_determine_the_rate_and_missed_days_follow(federation, mode):
    add_counts(federation.sites["a"], YESTERDAY, (800_000, 200_000, 0))
    for site in federation.sites.values():
        add_counts(site, TODAY, (0, 1000, 0))
        add_counts(site, TODAY - timedelta(30), (500, 500, 0))
        add_counts(site, TODAY - timedelta(31), (500, 500, 0))
    grid = federation.start_sites({"abc": "abc"}, f"privacy.mode={mode}")
    report = federation.collect_report(grid)
    oldest, latest = report.days
    assert not report.problems
    assert (oldest.day, latest.day) == (TODAY - timedelta(30), YESTERDAY)
    assert oldest.mask_rate == pytest.approx(0.5, abs=0.02)
    rates = (latest.no_mask_rate, latest.mask_rate, latest.incorrect_rate)
    assert rates == pytest.approx((1.1 / 3, 0.6, 0.1 / 3), abs=0.02)
    assert latest.people == pytest.approx(1_002_000, abs=70)
    # At epsilon 1 and delta 1e-5, each of 9 counts has a standard deviation of 3.73.
    low, high = latest.people_interval
    assert high - low == pytest.approx(2 * 1.96 * 3 * 3.73 + 1, abs=1.1)


def test_sums_wait_for_the_roster_after_a_restore(federation):
    grid = federation.start_sites({"abc": "abc"})
    federation.server.history.start_hold("restored")
    assert not federation.collect_report(grid).days
    federation.server.history.confirm_roster()
    assert federation.collect_report(grid).days


def test_site_is_not_queried_before_its_checkpoint_is_checked(federation):
    DirectoryStateStore(federation.server, load_server_config()).load()
    grid = federation.start_sites({"abc": "abc"})
    synchronizer = HistorySynchronizer(federation.server, GridTransport(grid))
    fleet_collector = federation.create_collector(grid, synchronizer)
    fleet_collector.collect_if_due()
    assert not grid.requests
    for _ in range(2):  # the query, and its reply
        synchronizer.synchronize_sites()
    fleet_collector.collect_if_due()
    assert get_fleet_report(federation.server, 1).days


def test_sites_are_queried_hourly_and_each_day_is_summed_once(federation, clock):
    federation.add_sites("def")
    grid = federation.start_sites({"abc": "abc", "def": "fed"})
    fleet_collector = federation.create_collector(grid)
    fleet_collector.collect_if_due()
    grid.replies.clear()
    fleet_collector.collect_if_due()
    assert not grid.replies
    clock.now += 3600
    fleet_collector.collect_if_due()
    assert list_reply_kinds(grid) == ["fleet_membership"] * 6

    for name in "abcde":
        add_counts(federation.sites[name], TODAY, (100, 900, 0))
    clock.now += 86_400
    fleet_collector.collect_if_due()
    report = get_fleet_report(federation.server, 2)
    assert [(day.day, day.site_count) for day in report.days] == [(YESTERDAY, 6), (TODAY, 3)]
    assert report.problems[0].startswith("d, e, f: no rates for 2027-03-10")


def test_replies_do_not_show_which_site_counted_nobody(federation):
    federation.sites["a"].counts.delete_counts(None, 0, 1e10)
    grid = federation.start_sites({"abc": "abc"})
    federation.collect_report(grid)
    sizes = {(reply.header.kind, len(reply.payload)) for reply in grid.replies}
    assert len(grid.replies) == 3 * len(sizes) == 18


def test_site_shares_nothing_by_default(federation):
    grid = federation.start_sites({"ab": "abc", "c": ""})
    report = federation.collect_report(grid)
    assert not report.days
    assert report.problems == [
        "a, b: waiting for c; each must be enrolled and online, and have the same fleet.group"
    ]
    assert list_reply_kinds(grid) == ["fleet_membership"] * 3
    assert request_sum(grid, "abc") == {"c": RejectionCode.DAY_NOT_AVAILABLE}


def test_site_that_omits_itself_is_named_and_blocks_no_group(federation):
    federation.add_sites("de")
    report = federation.collect_report(federation.start_sites({"abcd": "abc", "e": "abd"}))
    assert report.days[0].site_count == 3
    assert report.problems == [
        f"{name}: fleet.group needs this site, and 3 or more in all" for name in "de"
    ]


def test_only_the_whole_group_is_summed(federation):
    federation.add_sites("dxy")
    grid = federation.start_sites({"abcd": "abcd", "xy": "abxy"})
    assert request_sum(grid, "abc")["a"] is RejectionCode.INVALID_THRESHOLD
    assert request_sum(grid, "abcd", threshold=3)["a"] is RejectionCode.INVALID_THRESHOLD
    assert request_sum(grid, "abcdx", threshold=5)["a"] is RejectionCode.PEER_NOT_ALLOWED
    assert "words" not in list_reply_kinds(grid)
    assert request_sum(grid, "abcd", threshold=4) == {}


def test_sham_peers_are_rejected(federation, monkeypatch):
    federation.add_sites("xy")
    monkeypatch.setattr("fedmask_client.federation.peer_keys.fetch_rotations", lambda *_: ())
    grid = federation.start_sites({"a": "abc", "xy": "axy"})
    assert request_sum(grid, "axy") == {"a": RejectionCode.PEER_NOT_ALLOWED}
    assert "words" not in list_reply_kinds(grid)


def test_unfinished_old_and_repeated_days_are_rejected(federation):
    grid = federation.start_sites({"abc": "abc"})
    rejections = dict.fromkeys("abc", RejectionCode.DAY_NOT_AVAILABLE)
    for days in ([], [TODAY], [TODAY - timedelta(31)], [YESTERDAY, YESTERDAY], [date.max]):
        assert request_sum(grid, "abc", days) == rejections
    assert request_sum(grid, "abc") == {}
    assert request_sum(grid, "abc") == rejections


@pytest.mark.parametrize("stage", ["cohort", "contribute", "survivors"])
def test_dropout_reveals_no_share_and_loses_no_day(federation, stage):
    grid = federation.start_sites({"abc": "abc"})
    grid.dropout_stages = {"c": stage}
    report = federation.collect_report(grid)
    assert not report.days
    assert "c: did not answer" in report.problems[0]
    assert "shares" not in list_reply_kinds(grid)
    report = federation.collect_report(federation.start_sites({"abc": "abc"}))
    assert (report.days[-1].day, report.problems) == (YESTERDAY, [])


def test_release_survives_an_old_site_directory_and_a_move(federation, tmp_path, cli):
    site = federation.sites["a"]
    shutil.copytree(site.path, tmp_path / "copy")
    assert request_sum(federation.start_sites({"abc": "abc"}), "abc") == {}
    federation.sites["a"] = SiteDirectory(tmp_path / "copy")
    assert request_sum(federation.start_sites({"abc": "abc"}), "abc").keys() == set("abc")

    site.ledger.export_to(tmp_path / "ledger")
    shutil.rmtree(site.state_path)
    assert not site.ledger.list_released_days()
    site.ledger.merge_from(tmp_path / "ledger")
    assert cli("client", "status", site.path, "--json").json["fleet_day"] == "2027-03-09"


def test_lost_ledgers_do_not_renew_a_day(federation, clock):
    assert request_sum(federation.start_sites({"abc": "abc"}), "abc") == {}
    for site in federation.sites.values():
        site.ledger.path.unlink()
    clock.now += 86_400
    grid = federation.start_sites({"abc": "abc"})
    assert request_sum(grid, "abc") == dict.fromkeys("abc", RejectionCode.DAY_NOT_AVAILABLE)
    assert request_sum(grid, "abc", [TODAY]) == {}


@pytest.mark.parametrize("is_moved", [False, True])
def test_restore_without_the_ledger_offers_no_past_day_unless_moved(
    federation, clock, tmp_path, monkeypatch, is_moved
):
    backup.create_backup(federation.sites["a"], tmp_path / "backup", "passphrase")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "other-state"))
    backup.restore_backup(tmp_path / "backup", tmp_path / "new", "passphrase", is_moved=is_moved)
    federation.sites["a"] = SiteDirectory(tmp_path / "new")
    clock.now += 86_400
    grid = federation.start_sites({"abc": "abc"})
    expected = {} if is_moved else {"a": RejectionCode.DAY_NOT_AVAILABLE}
    assert request_sum(grid, "abc") == expected
    assert request_sum(grid, "abc", [TODAY]) == {}


def test_day_that_a_copy_released_during_the_attempt_is_not_unmasked(federation, monkeypatch):
    site = federation.sites["a"]

    def release_and_sum(day):
        site.ledger.add_released_days([day])
        return [0, 100, 0]

    monkeypatch.setattr(site.counts, "sum_labels", release_and_sum)
    grid = federation.start_sites({"abc": "abc"})
    assert request_sum(grid, "abc") == {"a": RejectionCode.DAY_NOT_AVAILABLE}
    assert list_reply_kinds(grid).count("shares") == 2


def test_group_survives_a_key_rotation_over_a_real_connection(federation, superlink, monkeypatch):
    monkeypatch.setattr(collector, "_POLL_INTERVAL_SECONDS", 0.05)
    group = ",".join(site.fingerprint for site in federation.sites.values())
    config = federation.sites["a"].load_config([f"fleet.group=[{group}]"])
    assert rotate_key(federation.sites["a"]).is_registered
    stop_requested = threading.Event()

    def run_site(site):
        client = create_site_client(site, config, SiteHooks(site, config))
        app = create_client_app(lambda _: client)
        with connect_site(site) as node:
            while not stop_requested.is_set():
                node.handle_next_message(app, create_context())

    with ThreadPoolExecutor() as executor:
        executor.map(run_site, federation.sites.values())
        try:
            transport = GridTransport(superlink)
            with collector.collect_fleet_sums(federation.server, transport, HistoryGuard(), 30):
                wait_until(lambda: get_fleet_report(federation.server, 1).days)
        finally:
            stop_requested.set()
            superlink.close()
    (fleet_day,) = get_fleet_report(federation.server, 1).days
    assert fleet_day.mask_rate == pytest.approx(0.8, abs=0.02)
