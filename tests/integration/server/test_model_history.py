import errno
import os
import shutil
from itertools import count

import pytest

from fedmask import weights
from fedmask.models.serialization import ModelFile
from fedmask_server.enrollment.invites import create_invite
from fedmask_server.enrollment.registration import redeem_invite
from fedmask_server.storage.directory import ServerDirectory
from fedmask_server.storage.model_registry import ModelRegistry
from fedmask_server.storage.state_store import DirectoryStateStore
from tests.helpers.assertions import assert_states_equal
from tests.helpers.server import commit_four_rounds, load_server_config, make_next_state

CONFIG = load_server_config()


@pytest.fixture
def store(server_directory):
    return DirectoryStateStore(server_directory, CONFIG)


@pytest.fixture
def states(store):
    return commit_four_rounds(store)


def test_rollback_during_a_round_restores_the_model_and_strategy_state(
    server_directory, store, states, cli
):
    assert "0, 1, 2, 4" in cli("server", "rollback", server_directory.path, 3).error
    assert cli("server", "rollback", server_directory.path, 2).exit_code == 0
    assert store.is_rolled_back()
    assert not store.commit(make_next_state(states[4]))  # It started before the rollback.

    state = store.load()
    assert state.completed_rounds == 4
    assert state.version == 2
    assert state.strategy_state["w"] == 2
    published_copy = ModelFile.load(server_directory.model_path).state
    for actual in (state.candidate, state.published, published_copy):
        assert_states_equal(actual, states[2].candidate)

    assert store.commit(make_next_state(state))
    assert ModelRegistry(server_directory).list_versions() == [0, 1, 2, 4, 5]
    events = cli("server", "log", server_directory.path, "--json").json["events"]
    assert [event["kind"] for event in events] == ["round"] * 4 + ["rollback", "round"]


def test_copied_directory_has_the_sites_and_models(server_directory, states, tmp_path):
    invite = create_invite(server_directory, "a", 1, tmp_path / "a.invite")
    redeem_invite(server_directory, invite.token, b"key")
    copy = ServerDirectory(shutil.copytree(server_directory.path, tmp_path / "copy"))
    shutil.rmtree(server_directory.path)
    assert copy.sites.get_public_keys() == {"a": b"key"}
    assert_states_equal(DirectoryStateStore(copy, CONFIG).load().candidate, states[4].candidate)


@pytest.mark.parametrize("successful_writes", [0, 1])
def test_full_disk_is_reported_and_loses_nothing(
    server_directory, store, states, monkeypatch, successful_writes
):
    write_indices = count()

    def fail_when_full(descriptor):
        if next(write_indices) >= successful_writes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_when_full)
        with pytest.raises(OSError, match=r"No space left.*000005.safetensors"):
            store.commit(make_next_state(states[4]))
    state = DirectoryStateStore(server_directory, CONFIG).load()
    assert state.completed_rounds == 4
    assert_states_equal(state.candidate, states[4].candidate)
    assert not list(server_directory.path.rglob("*.part"))


def test_published_model_has_no_local_path_address_or_site_name(server_directory):
    config = load_server_config(f"start={weights.CLASSIFIER}", "listen=127.0.0.1")
    store = DirectoryStateStore(server_directory, config)
    store.commit(make_next_state(store.load()))
    provenance = ModelFile.load(server_directory.model_path).provenance
    assert provenance["federation"] == {
        "rounds": 1,
        "sites": 1,
        "accuracy": pytest.approx(0.81),
        "accuracy_interval": [0.7, 0.95],
    }
    assert provenance["settings"]["start"] == ModelFile.load(weights.CLASSIFIER).provenance
    assert provenance["settings"]["listen"] is None
