"""A server that runs from an old copy of its directory, and learns the rest from its sites."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import httpx
import pytest

from fedmask.config.loader import load_config
from fedmask.crypto.identity import generate_identity_key, serialize_public_key
from fedmask.federation.errors import RejectionCode
from fedmask.federation.messages import ProtocolMessage, StoredHistory, SyncHistory
from fedmask.flower.grids import create_context
from fedmask.models.serialization import ModelFile, serialize_state
from fedmask_client.config import SiteConfig
from fedmask_client.federation.app import create_client_app
from fedmask_server.enrollment.invites import create_invite, revoke_site
from fedmask_server.enrollment.registration import redeem_invite
from fedmask_server.federation.monitor import WaitCause
from fedmask_server.history_sync import HistorySynchronizer
from fedmask_server.service import run_server
from fedmask_server.storage.audit_log import AuditEventKind
from fedmask_server.storage.directory import ServerDirectory
from fedmask_server.storage.model_registry import ModelRegistry
from tests.helpers.assertions import assert_states_equal
from tests.helpers.fleet import connect_site
from tests.helpers.history import (
    ServerRun,
    copy_server,
    enroll_site,
    get_site_version,
    zero_file_range,
)
from tests.helpers.key_rotation import KeyChain
from tests.helpers.server import load_server_config, make_next_state
from tests.helpers.waiting import wait_until

CONFIG = load_server_config()
SITE_CONFIG = load_config(SiteConfig, "client")


def start_run(directory, *sites):
    return ServerRun(directory, CONFIG, sites, SITE_CONFIG)


def replace_replies(run, site_name, reply):
    run.grid.clients[site_name].hooks.on_sync_history = lambda _: reply


def return_checkpoint(directory, site, checkpoint):
    """Run the server with `site` alone, which returns `checkpoint` instead of its own."""
    run = start_run(directory, site)
    replace_replies(run, site.invite.site, ProtocolMessage(StoredHistory(checkpoint=checkpoint)))
    return run.synchronize()


@pytest.fixture
def north(server_directory):
    return enroll_site(server_directory, "north")


@pytest.fixture
def south(server_directory):
    return enroll_site(server_directory, "south")


@pytest.fixture
def run(server_directory, north, south):
    """The original server, at version 2."""
    run = start_run(server_directory, north, south).synchronize()
    run.commit_rounds(2)
    return run


@pytest.fixture
def copy(server_directory, run):
    """A copy of the directory at version 2."""
    return copy_server(server_directory)


def test_restart_and_move_are_not_restores(server_directory, run, north, south):
    revoke_site(server_directory, "south")
    run.synchronize()
    for directory in (server_directory, copy_server(server_directory)):
        assert start_run(directory, north).synchronize().synchronizer.get_hold_reason() is None


def test_old_copy_recovers_the_revocation_and_the_model(server_directory, run, copy, north, south):
    revoke_site(server_directory, "south")
    expected = run.commit_rounds(4)

    restored = start_run(copy, north)
    outdated_state = restored.store.load()
    restored.synchronize()
    assert "north has seen a later state" in restored.synchronizer.get_hold_reason()
    assert list(copy.sites.get_public_keys()) == ["north"]
    assert not restored.store.commit(make_next_state(outdated_state))
    state = restored.store.load()
    assert (state.version, state.completed_rounds) == (6, 6)
    assert_states_equal(state.candidate, expected.published)
    assert_states_equal(ModelFile.load(copy.model_path).state, expected.published)
    assert not restored.store.commit(make_next_state(state))

    assert "waiting" in start_run(copy).synchronizer.get_hold_reason()  # It survives a restart.
    assert copy.history.confirm_roster()
    assert not copy.history.confirm_roster()
    assert restored.synchronizer.get_hold_reason() is None
    restored.commit_rounds(1)
    assert get_site_version(north) == 7


def test_site_is_verified_before_it_gets_a_checkpoint(run, copy, north):
    run.commit_rounds(1)
    restored = start_run(copy, north)
    online = restored.transport.list_online_clients()
    restored.synchronizer.synchronize_sites()
    assert restored.grid.requests == [("north", SyncHistory())]
    assert restored.synchronizer.select_verified(online) == {}
    restored.synchronizer.synchronize_sites()
    assert restored.synchronizer.select_verified(online) == online
    reconnected = {"north": online["north"]._replace(connected_at="later")}
    assert restored.synchronizer.select_verified(reconnected) == {}


def test_site_stays_unverified_if_the_merge_fails(run, copy, north, monkeypatch):
    run.commit_rounds(1)
    restored = start_run(copy, north)
    with monkeypatch.context() as patch:
        patch.setattr(ModelRegistry, "advance_to", lambda *_: (copy.path / "missing").stat())
        with pytest.raises(FileNotFoundError):
            restored.synchronize()
    assert copy.rounds.get_last_round_number() == 2
    assert not restored.synchronizer.select_verified(restored.transport.list_online_clients())
    assert restored.synchronize().store.load().version == 3


def test_revocation_without_a_later_round_is_detected(server_directory, run, copy, north):
    revoke_site(server_directory, "south")
    run.synchronize()
    start_run(copy, north).synchronize()
    assert copy.history.get_hold()
    assert list(copy.sites.get_public_keys()) == ["north"]


def test_rollback_without_a_later_round_is_detected(server_directory, run, copy, north):
    ModelRegistry(server_directory).roll_back(1)
    run.synchronize()
    restored = start_run(copy, north).synchronize()
    assert copy.history.get_hold()
    assert restored.store.load().version == 1
    assert copy.versions.list_abandoned_rounds() == [(2, 2)]


def test_later_joins_and_keys_are_recovered(server_directory, run, copy, north):
    enroll_site(server_directory, "east")
    server_directory.sites.set_key(
        "south", serialize_public_key(generate_identity_key().public_key())
    )
    server_directory.audit_log.add_event(AuditEventKind.ROTATE, "south")
    run.synchronize()
    start_run(copy, north).synchronize()
    assert copy.sites.get_public_keys() == server_directory.sites.get_public_keys()


def test_revocation_since_the_restore_is_kept(run, copy, north):
    run.commit_rounds(1)
    revoke_site(copy, "south")
    start_run(copy, north).synchronize()
    assert list(copy.sites.get_public_keys()) == ["north"]


def test_sites_keep_a_version_that_cannot_be_recovered(run, copy, north):
    run.commit_rounds(3)
    zero_file_range(north.model_path)
    restored = start_run(copy, north).synchronize()
    copy.history.confirm_roster()
    assert restored.synchronizer.get_hold_reason() is None
    assert restored.store.load().version == 2
    assert restored.publish() == {"north": RejectionCode.MODEL_OUTDATED}
    assert get_site_version(north) == 5
    assert restored.commit_rounds(1).version == 6
    assert copy.history.list_missing_versions() == []


def test_newest_version_that_reached_a_site_is_recovered(server_directory, run, copy, north, south):
    run.commit_rounds(1)
    last_run = start_run(server_directory, south)
    last_run.commit_rounds(1)
    assert last_run.store.commit(make_next_state(last_run.store.load()))
    start_run(server_directory, north, south).synchronize()  # Version 5 is never delivered.

    assert start_run(copy, north).synchronize().store.load().version == 3
    state = start_run(copy, north, south).synchronize().store.load()
    assert (state.version, state.completed_rounds) == (4, 5)


def test_rollback_since_the_restore_covers_the_lost_versions(run, copy, north):
    run.commit_rounds(3)
    ModelRegistry(copy).roll_back(1)
    restored = start_run(copy, north).synchronize()
    assert copy.versions.list_abandoned_rounds() == [(2, 5)]
    assert restored.publish() == {}
    assert get_site_version(north) == 1


def test_lost_rollback_also_abandons_the_rounds_since_the_restore(
    server_directory, copy, north, south
):
    ModelRegistry(server_directory).roll_back(1)
    start_run(server_directory, north).synchronize()
    start_run(copy, south).synchronize().commit_rounds(3)
    assert copy.history.get_hold() is None

    restored = start_run(copy, north, south).synchronize()
    assert copy.history.get_hold()
    assert copy.versions.list_abandoned_rounds() == [(2, 5)]
    assert restored.publish() == {}
    assert get_site_version(south) == 1


def test_replayed_checkpoints_do_not_hold_the_rounds_again(run, copy, north, south):
    lost_checkpoints = []
    for _ in range(3):
        run.commit_rounds(1)
        lost_checkpoints.append(run.synchronizer.get_checkpoint())
    start_run(copy, north).synchronize()
    copy.history.confirm_roster()
    head = copy.rounds.get_head()
    for checkpoint in lost_checkpoints:
        return_checkpoint(copy, south, checkpoint)
        assert copy.history.get_hold() is None
        assert copy.rounds.get_head() == head


def test_second_restore_of_the_same_copy_is_detected(run, copy, north):
    second_copy = copy_server(copy, "second")
    run.commit_rounds(1)
    restored = start_run(copy, north).synchronize()
    copy.history.confirm_roster()
    restored.commit_rounds(1)
    assert start_run(second_copy, north).synchronize().store.load().version == 4
    assert second_copy.history.get_hold()


def test_altered_or_foreign_checkpoint_is_ignored(run, copy, south, tmp_path, caplog):
    run.commit_rounds(1)
    lost = run.synchronizer.get_checkpoint()
    other_server = ServerDirectory.create(tmp_path / "other", "127.0.0.1", 1)
    for checkpoint in (
        replace(lost, sequence=2**62),
        replace(lost, abandoned_rounds=[(1, 2)]),
        replace(lost, ciphertext=b""),
        start_run(other_server).synchronizer.get_checkpoint(),
    ):
        restored = return_checkpoint(copy, south, checkpoint)
        assert restored.synchronizer.get_hold_reason() is None
        assert restored.store.load().completed_rounds == 2
    assert caplog.text.count("south returned a checkpoint that this server did not issue") == 4


def test_damaged_version_is_recovered_only_with_its_own_weights(
    server_directory, run, north, south
):
    expected = run.store.load().published
    zero_file_range(server_directory.path / "models/000002.safetensors")
    server_directory.model_path.unlink()

    restarted = start_run(server_directory, south)
    other_weights = serialize_state({name: array + 1 for name, array in expected.items()})
    replace_replies(restarted, "south", ProtocolMessage(StoredHistory(), other_weights))
    restarted.synchronizer.synchronize_sites()
    assert "asking the sites for version 2" in restarted.synchronizer.get_hold_reason()
    assert restarted.synchronize().synchronizer.get_hold_reason() is None
    assert restarted.store.load().version == 1

    state = start_run(server_directory, north).synchronize().store.load()
    assert state.version == 2
    assert_states_equal(state.published, expected)


def test_rounds_wait_for_a_lost_version_only_until_the_timeout(server_directory, run, north):
    (server_directory.path / "models/000002.safetensors").unlink()
    server_directory.model_path.unlink()
    transport = start_run(server_directory, north).transport
    synchronizer = HistorySynchronizer(server_directory, transport, recovery_timeout=0)
    synchronizer.synchronize_sites()
    assert server_directory.history.list_missing_versions()[0].version == 2
    assert synchronizer.get_hold_reason() is None


def test_site_learns_of_a_rollback_that_it_missed(server_directory, run, north, south):
    ModelRegistry(server_directory).roll_back(1)
    start_run(server_directory, south).synchronize().commit_rounds(1)
    assert north.server_history.list_abandoned_rounds() == []
    assert start_run(server_directory, north).synchronize().publish() == {}
    assert north.server_history.list_abandoned_rounds() == [(2, 2)]
    assert get_site_version(north) == 3


def test_site_that_joins_another_server_starts_anew(run, north, tmp_path):
    other_server = ServerDirectory.create(tmp_path / "other", "127.0.0.1", 1)
    north.save_invite(create_invite(other_server, "north", 1, tmp_path / "other.invite"))
    other_run = start_run(other_server, north).synchronize()
    assert other_run.grid.replies[0].header == StoredHistory()
    assert other_run.publish() == {}
    assert get_site_version(north) == 0


def test_real_server_waits_for_resume_and_recovers_the_model(
    server_directory, run, copy, north, cli
):
    revoke_site(server_directory, "south")
    expected = run.commit_rounds(1)
    app = create_client_app(lambda _: run.grid.clients["north"])

    def serve_site():
        wait_until(copy.activity.get_wait_reason)
        with suppress(httpx.HTTPError), connect_site(north) as node:
            while True:
                node.handle_next_message(app, create_context())

    def resume_when_recovered():
        try:
            wait_until(lambda: copy.rounds.get_head().version == 3)
            wait_until(
                lambda: copy.activity.get_wait_reason().cause is WaitCause.ROSTER_UNCONFIRMED
            )
            return cli("server", "resume", copy.path).stdout
        finally:
            copy.history.confirm_roster()  # A failure must not leave the server waiting.

    with ThreadPoolExecutor() as pool:
        site_future = pool.submit(serve_site)
        output_future = pool.submit(resume_when_recovered)
        run_server(copy, load_server_config("rounds=3"), reconnect_timeout=0)
    site_future.result()
    assert north.fingerprint in output_future.result()
    assert "revoked: south" in output_future.result()
    assert_states_equal(ModelFile.load(copy.model_path).state, expected.published)


def test_lost_rollback_does_not_undo_a_rollback_since_the_restore(server_directory, copy, north):
    ModelRegistry(server_directory).roll_back(1)
    start_run(server_directory, north).synchronize()
    ModelRegistry(copy).roll_back(0)
    assert start_run(copy, north).synchronize().store.load().version == 0
    assert copy.versions.list_abandoned_rounds() == [(1, 2)]


def test_withheld_rollback_does_not_publish_an_abandoned_version(
    server_directory, copy, north, south
):
    ModelRegistry(server_directory).roll_back(1)
    start_run(server_directory, north).synchronize()
    ModelRegistry(copy).roll_back(0)
    start_run(copy, south).synchronize().commit_rounds(1)
    assert start_run(copy, north).synchronize().store.load().version == 0
    assert copy.versions.list_abandoned_rounds() == [(1, 3)]


def test_earlier_checkpoint_does_not_recover_a_version_that_a_lost_rollback_abandoned(
    server_directory, copy, north, south
):
    east = enroll_site(server_directory, "east")
    ModelRegistry(server_directory).roll_back(1)
    start_run(server_directory, north, east).synchronize().commit_rounds(3)
    ModelRegistry(server_directory).roll_back(4)
    start_run(server_directory, north).synchronize()
    start_run(copy, south).synchronize().commit_rounds(1)

    start_run(copy, north).synchronize()
    assert start_run(copy, east).synchronize().store.load().version == 1
    assert copy.versions.list_abandoned_rounds() == [(2, 3), (5, 5)]


def rotate_site_key(directory, site, chain):
    redeem_invite(directory, site.invite.token, chain.public_key, chain.rotations)


def test_conflicting_key_rotations_hold_the_rounds_once(server_directory, run, copy, north, south):
    stolen_key = KeyChain(south.identity_key)
    lost_key, other_key = (stolen_key.rotate_key("south") for _ in range(2))
    rotate_site_key(server_directory, south, lost_key)
    lost_checkpoints = []
    for _ in range(2):
        run.commit_rounds(1)
        lost_checkpoints.append(run.synchronizer.get_checkpoint())
    rotate_site_key(copy, south, other_key)

    return_checkpoint(copy, north, lost_checkpoints[0])
    assert f"south has two keys: {other_key.fingerprint}" in copy.history.get_hold().detail
    assert lost_key.fingerprint in copy.history.get_hold().detail
    copy.history.confirm_roster()
    return_checkpoint(copy, north, lost_checkpoints[1])
    assert copy.history.get_hold() is None


def test_invite_that_is_redeemed_again_with_another_key_is_reported(server_directory, run, north):
    invite = create_invite(server_directory, "east", 1)
    copy = copy_server(server_directory)
    for directory in (server_directory, copy):
        redeem_invite(directory, invite.token, KeyChain().public_key)
    run.synchronize()
    start_run(copy, north).synchronize()
    assert "east has two keys" in copy.history.get_hold().detail


@pytest.mark.parametrize("is_rotation_repeated", [False, True])
def test_earlier_keys_of_a_site_are_no_conflict(
    server_directory, run, copy, north, south, is_rotation_repeated
):
    chain = KeyChain(south.identity_key)
    lost_checkpoints = []
    for _ in range(3):
        run.commit_rounds(1)
        lost_checkpoints.append(run.synchronizer.get_checkpoint())
        chain = chain.rotate_key("south")
        rotate_site_key(server_directory, south, chain)
    run.synchronize()
    if is_rotation_repeated:
        rotate_site_key(copy, south, chain)
    start_run(copy, north).synchronize()
    copy.history.confirm_roster()
    for checkpoint in lost_checkpoints:
        return_checkpoint(copy, north, checkpoint)
        assert copy.history.get_hold() is None
    assert copy.sites.get_public_keys()["south"] == chain.public_key
