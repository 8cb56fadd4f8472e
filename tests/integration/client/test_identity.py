"""`rotate-key`, and `join` in an enrolled directory, against a real server."""

import itertools
import secrets
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx
import pytest

from fedmask.common.hashing import compute_sha256
from fedmask.common.schema import to_json
from fedmask.config.loader import load_config
from fedmask.crypto.identity import sign_message
from fedmask.federation.adapter import GradientSum
from fedmask.federation.key_rotation import (
    KEY_ROTATIONS_PATH,
    RotationsRequest,
    build_rotations_request_statement,
)
from fedmask.federation.messages import GradientConfig
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.models.factory import build_network
from fedmask.models.serialization import serialize_state
from fedmask.models.state import get_state
from fedmask_client.federation.enroller import Enroller
from fedmask_client.federation.enrollment import join_federation
from fedmask_client.federation.enrollment_requests import fetch_rotations
from fedmask_client.federation.key_rotation import rotate_key
from fedmask_client.federation.roster import create_roster
from fedmask_client.federation.server_client import create_server_client
from fedmask_client.storage import directory as directory_module
from fedmask_client.storage import identity as identity_module
from fedmask_client.storage.directory import SiteDirectory
from fedmask_server.config import ServerConfig
from fedmask_server.enrollment import invites
from fedmask_server.enrollment.invites import revoke_site
from fedmask_server.federation.aggregation import AggregationRequest, SecureAggregator
from fedmask_server.service import serve
from fedmask_server.storage.directory import ServerDirectory
from fedmask_simulation.demo.processes import find_free_port
from tests.helpers.federation import MODEL_CONFIG, create_client_manager, make_offer
from tests.helpers.key_rotation import KeyChain
from tests.helpers.release import RELEASE_DIRECTORY, copy_release_files, move_to_free_port
from tests.helpers.site_federation import create_labeled_site, create_site_grid
from tests.helpers.waiting import wait_until

SERVER_CONFIG = load_config(ServerConfig, "server")
HINDI_NAME = "मुख्य द्वार"


class SimulatedCrash(BaseException):
    pass


@pytest.fixture
def site(superlink, create_invite, tmp_path):
    return join_federation(create_invite("a"), tmp_path / "a")


def sum_gradients(sites):
    """Run a secure sum at freshly opened `sites`, and return the size of its cohort."""
    state = get_state(build_network(MODEL_CONFIG))
    payload = serialize_state(state)
    offer = replace(
        make_offer(attempt_id=secrets.token_hex(16)),
        privacy_mode=PrivacyMode.DP_ADAPTER,
        task_config=GradientConfig(),
        model_sha256=compute_sha256(payload),
    )
    request = AggregationRequest(offer, payload, GradientSum.create_zero(state).encode())
    grid = create_site_grid([SiteDirectory(site.path) for site in sites])
    return SecureAggregator().aggregate(create_client_manager(grid), request).cohort_size


def crash_at_step(patch, step_index):
    """Raise `SimulatedCrash` at the `step_index`th boundary before or after a site's file write."""
    counter = itertools.count()
    write_atomic = identity_module.write_atomic

    def write_or_crash(*arguments, **options):
        if next(counter) == step_index:
            raise SimulatedCrash
        write_atomic(*arguments, **options)
        if next(counter) == step_index:
            raise SimulatedCrash

    for module in (identity_module, directory_module):
        patch.setattr(module, "write_atomic", write_or_crash)


@pytest.mark.usefixtures("superlink")
def test_rounds_and_the_budget_continue_across_a_rotation_and_a_rejoin(
    server_directory, create_invite, tmp_path, cli
):
    sites = []
    for name in ("a", "b", HINDI_NAME):
        invite_path = create_invite(name)
        path = create_labeled_site(invite_path, tmp_path / name, image_count=15).path
        sites.append(join_federation(invite_path, path))
    site, peer, _ = sites
    assert sum_gradients(sites) == 3
    before = cli("client", "status", site.path, "--json").json

    summary = cli("client", "rotate-key", site.path, "--json").json
    assert summary["registered"]
    assert summary["previous_fingerprint"] == before["fingerprint"] != summary["fingerprint"]
    assert sum_gradients(sites) == 3
    assert peer.peers.get_fingerprints()["a"] == summary["fingerprint"]
    rotated = cli("client", "status", site.path, "--json").json
    assert rotated["privacy"]["epsilon"] > before["privacy"]["epsilon"] > 0

    revoke_site(server_directory, "a")
    assert "Joined" in cli("client", "join", create_invite("a2"), site.path).stdout
    rejoined = cli("client", "status", site.path, "--json").json
    assert rejoined["site"] == "a2"
    assert rejoined["fingerprint"] != rotated["fingerprint"]
    assert (rejoined["faces"], rejoined["privacy"]) == (before["faces"], rotated["privacy"])
    assert set(site.peers.get_fingerprints()) == {"b", HINDI_NAME}
    assert sum_gradients(sites) == 3
    assert SiteDirectory(site.path).ledger.get_spent().epsilon > rotated["privacy"]["epsilon"]


@pytest.mark.slow
def test_running_site_follows_a_rotation_and_reports_a_revocation(
    server_directory, superlink, site, start_site
):
    def wait_for_activity(text):
        wait_until(lambda: text in site.activity.get_description())

    start_site(site, "threads=1", "device=cpu")
    wait_for_activity("Connected")
    with pytest.MonkeyPatch.context() as patch:  # Only the running site can reach the server.
        patch.setenv("https_proxy", "invalid://")
        patch.setenv("no_proxy", "none")
        assert not rotate_key(site).is_registered
    wait_until(lambda: server_directory.sites.get_public_keys() == {"a": site.public_key_pem})
    wait_until(lambda: superlink.list_online_names() == ["a"])

    revoke_site(server_directory, "a")
    wait_for_activity("the operator has revoked site a; ask for an invite under a new name")


def test_restored_server_learns_the_rotation_again(server_directory, create_invite, tmp_path):
    with serve(server_directory, SERVER_CONFIG):
        site = join_federation(create_invite("a"), tmp_path / "a")
    copies = [
        ServerDirectory(shutil.copytree(server_directory.path, tmp_path / name)) for name in "xy"
    ]
    assert not rotate_key(site).is_registered
    # One copy has learned the new key from a checkpoint, which has no rotations.
    copies[1].sites.restore_site("a", site.public_key_pem, is_revoked=False)
    for copy, method in zip(
        copies, [Enroller.recover_enrollment, Enroller.handle_connected], strict=True
    ):
        with serve(copy, SERVER_CONFIG):
            method(Enroller(site))
            assert [entry.public_key for entry in fetch_rotations(site, "a")] == [
                site.public_key_pem
            ]


def test_crash_at_any_step_of_a_rotation_leaves_a_key_that_the_server_accepts(
    server_directory, site, monkeypatch
):
    for step_index in range(4):
        with monkeypatch.context() as patch:
            crash_at_step(patch, step_index)
            with pytest.raises(SimulatedCrash):
                rotate_key(SiteDirectory(site.path))
        reopened = SiteDirectory(site.path)
        Enroller(reopened).recover_enrollment()
        assert server_directory.sites.get_public_keys() == {"a": reopened.public_key_pem}
        assert reopened.state_path == site.state_path
    assert len(server_directory.sites.list_rotations("a")) == 1


def test_crash_at_any_step_of_a_rejoin_is_finished_by_repeating_it(
    server_directory, site, create_invite, monkeypatch
):
    for step_index in range(8):
        revoke_site(server_directory, SiteDirectory(site.path).invite.site)
        name = f"a-{step_index}"
        invite_path = create_invite(name)
        with monkeypatch.context() as patch:
            crash_at_step(patch, step_index)
            with pytest.raises(SimulatedCrash):
                join_federation(invite_path, site.path)
        join_federation(invite_path, site.path)
        reopened = SiteDirectory(site.path)
        assert server_directory.sites.get_public_keys() == {name: reopened.public_key_pem}
        assert reopened.invite.site == name
        assert not list(site.path.glob("*.pending"))


def test_concurrent_rotations_form_one_chain(server_directory, site):
    handles = [SiteDirectory(site.path) for _ in range(3)]
    with ThreadPoolExecutor(len(handles)) as pool:
        list(pool.map(rotate_key, handles))
    assert server_directory.sites.get_public_keys() == {
        "a": SiteDirectory(site.path).public_key_pem
    }
    assert len(server_directory.sites.list_rotations("a")) == len(handles)


def test_copy_with_the_previous_key_is_told_why_it_is_rejected(site, tmp_path, cli):
    copy_path = shutil.copytree(site.path, tmp_path / "copy")
    rotate_key(site)
    assert "another copy of a has replaced this key" in cli("client", "rotate-key", copy_path).error


def test_revoked_site_keeps_its_key_and_asks_with_backoff(server_directory, site, cli):
    revoke_site(server_directory, "a")
    assert "has revoked site a" in cli("client", "rotate-key", site.path).error
    assert SiteDirectory(site.path).fingerprint == site.fingerprint

    row_count = len(site.sent_log.list_entries(100))
    now = 0
    enroller = Enroller(site, lambda: now)
    for now in range(0, 7200, 4):  # noqa: B007 - the clock reads it
        assert "has revoked site a" in enroller.recover_enrollment()
    assert len(site.sent_log.list_entries(100)) - row_count < 15


def test_only_an_enrolled_key_may_fetch_rotations(server_directory, site):
    request = RotationsRequest(
        site_name="a",
        public_key=site.public_key_pem,
        signature=sign_message(KeyChain().private_key, build_rotations_request_statement("a")),
    )
    with create_server_client(site, site.invite) as client:
        assert client.post(KEY_ROTATIONS_PATH, content=to_json(request)).status_code == 401
        assert client.post(KEY_ROTATIONS_PATH, content="{}").status_code == 400
    assert fetch_rotations(site, "a") == ()
    revoke_site(server_directory, "a")
    with pytest.raises(httpx.HTTPStatusError, match="401"):
        fetch_rotations(site, "a")


def test_valid_enrollment_is_replaced_only_on_request(server_directory, site, create_invite, cli):
    assert cli("client", "join", site.invite_path, site.path).exit_code == 0
    invite_path = create_invite("b")
    assert "is still enrolled; " in cli("client", "join", invite_path, site.path).error

    create_invite("b").rename(invite_path.with_suffix(".superseded"))
    create_invite("b")
    arguments = ["client", "join", invite_path.with_suffix(".superseded"), site.path, "--replace"]
    assert "replaced by a newer one" in cli(*arguments).error
    unchanged = SiteDirectory(site.path)
    assert (unchanged.invite, unchanged.fingerprint) == (site.invite, site.fingerprint)
    assert not list(site.path.glob("*.pending"))

    assert "should be revoked" in cli("client", "join", invite_path, site.path, "--replace").stdout
    assert server_directory.sites.get_public_keys()["b"] == SiteDirectory(site.path).public_key_pem


def test_moving_to_another_server_drops_pins_and_rosters(site, tmp_path, cli):
    site.peers.pin_fingerprints({"b": KeyChain().fingerprint})
    site.roster.save_proposed(create_roster({"a": site.fingerprint}))
    site.roster.approve_proposed(site.roster.get_proposed().code)
    other = ServerDirectory.create(tmp_path / "other", "127.0.0.1", find_free_port())
    invites.create_invite(other, "a", 1, tmp_path / "other.invite")
    arguments = ["client", "join", tmp_path / "other.invite", site.path]

    assert "from another server" in cli(*arguments).error
    assert "the site is unchanged" in cli(*arguments, "--replace").error
    assert SiteDirectory(site.path).invite == site.invite
    with serve(other, SERVER_CONFIG):
        assert cli(*arguments, "--replace").exit_code == 0
    moved = SiteDirectory(site.path)
    assert other.sites.get_public_keys() == {"a": moved.public_key_pem}
    assert moved.peers.get_fingerprints() == {}
    assert moved.roster.get_approved() is None
    assert moved.state_path == site.state_path


@pytest.mark.parametrize("problem", ["missing", "damaged"])
def test_site_with_a_lost_key_joins_again(site, create_invite, cli, problem):
    site.identity.key_path.unlink()
    if problem == "damaged":
        site.identity.key_path.write_bytes(b"\0" * 300)
    assert f"the key is {problem}; " in cli("client", "rotate-key", site.path).error
    assert f"the key is {problem}" in cli("client", "doctor", site.path).stdout
    assert cli("client", "join", create_invite("b"), site.path).exit_code == 0
    assert cli("client", "doctor", site.path, "keep.megabytes=1").exit_code == 0


def test_standalone_site_replaces_a_lost_key(site_directory, cli):
    site_directory.identity.key_path.unlink()
    summary = cli("client", "rotate-key", site_directory.path, "--json").json
    assert summary["previous_fingerprint"] is None
    assert SiteDirectory(site_directory.path).fingerprint == summary["fingerprint"]


def test_release_site_rotates_and_keeps_its_state_directory_with_its_old_database(tmp_path):
    root = copy_release_files(tmp_path)
    move_to_free_port(root)
    server = ServerDirectory(root / "server")
    site = SiteDirectory(root / "north")
    with serve(server, SERVER_CONFIG):
        assert rotate_key(site).is_registered
    assert server.sites.get_public_keys()["north"] == site.public_key_pem

    shutil.copy(RELEASE_DIRECTORY / "north/site.db", site.path)  # It has no site ID.
    assert SiteDirectory(site.path).state_path == site.state_path
