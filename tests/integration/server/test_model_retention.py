"""Which versions a server keeps, and what it does when their files are damaged."""

import errno
import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

from fedmask.common.errors import StorageError
from fedmask.models.serialization import ModelFile
from fedmask_server.storage.audit_log import AuditEventKind
from fedmask_server.storage.directory import ServerDirectory
from fedmask_server.storage.model_files import ModelFileStore
from fedmask_server.storage.model_registry import ModelRegistry
from fedmask_server.storage.retention import select_kept_versions
from fedmask_server.storage.state_store import DirectoryStateStore
from fedmask_server.storage.versions import VersionRecord
from tests.helpers.assertions import assert_states_equal
from tests.helpers.history import zero_file_range
from tests.helpers.release import copy_release_files
from tests.helpers.server import commit_four_rounds, load_server_config, make_next_state

CONFIG = load_server_config()
SHORT_RETENTION_CONFIG = load_server_config("keep_versions=2", "keep_months=0", "keep_rounds=3")


def commit_rounds(store, round_count, *, is_published=True):
    for _ in range(round_count):
        assert store.commit(make_next_state(store.load(), is_published=is_published))


def list_file_numbers(directory):
    models, strategy_states = (
        sorted(int(path.stem) for path in (directory.path / name).iterdir())
        for name in ("models", "velocity")
    )
    assert models == strategy_states
    return models


def list_damage_events(directory):
    events = directory.audit_log.list_events(100)
    return [event.detail for event in events if event.kind is AuditEventKind.DAMAGE]


def damage_files(directory, *names):
    for name in names:
        zero_file_range(directory.path / f"{name}.safetensors")


def restart_store(directory):
    return DirectoryStateStore(directory, CONFIG)


@pytest.fixture
def states(server_directory):
    """Versions 0, 1, 2 and 4 are published."""
    return commit_four_rounds(restart_store(server_directory))


@pytest.fixture
def release_path(tmp_path):
    return copy_release_files(tmp_path) / "server"


def test_files_and_tables_stop_growing(server_directory, cli):
    store = DirectoryStateStore(server_directory, SHORT_RETENTION_CONFIG)
    server_directory.audit_log.add_event(AuditEventKind.REVOKE, "1")
    commit_rounds(store, 5)
    commit_rounds(store, 2, is_published=False)
    assert list_file_numbers(server_directory) == [0, 4, 5, 7]
    assert [record.round_number for record in server_directory.rounds.list_rounds()] == [5, 6, 7]
    events = server_directory.audit_log.list_events(100)
    assert [event.kind for event in events] == ["revoke", "round", "round", "round"]
    assert "0, 4, 5" in cli("server", "rollback", server_directory.path, 3).error


def test_abandoned_versions_do_not_displace_the_ancestors(server_directory, states):
    ModelRegistry(server_directory).roll_back(1)
    commit_rounds(DirectoryStateStore(server_directory, SHORT_RETENTION_CONFIG), 1)
    assert list_file_numbers(server_directory) == [0, 1, 4, 5]


def test_first_version_of_each_recent_month_is_kept():
    dates = [(2027, 11, 1), (2027, 12, 5), (2027, 12, 31), (2028, 3, 1), (2028, 3, 2), (2028, 3, 3)]
    records = [
        VersionRecord(number, True, "", "", "", datetime(*date, tzinfo=UTC).timestamp())
        for number, date in enumerate(dates, 1)
    ]
    config = load_server_config("keep_versions=1", "keep_months=2")
    assert select_kept_versions(records, [], config, keep_undated=True) == {2, 4, 6}
    config = load_server_config("keep_versions=null")
    assert len(select_kept_versions(records, [], config, keep_undated=True)) == 6


def test_deletion_is_deferred_during_a_backup(server_directory):
    store = DirectoryStateStore(server_directory, SHORT_RETENTION_CONFIG)
    with ModelFileStore(server_directory.path).hold_deletion_lock(blocking=True):
        commit_rounds(store, 3)
    assert list_file_numbers(server_directory) == [0, 1, 2, 3]
    commit_rounds(store, 1)
    assert list_file_numbers(server_directory) == [0, 3, 4]


def test_release_versions_are_deleted_only_on_request(release_path, cli):
    directory = ServerDirectory(release_path)
    commit_rounds(DirectoryStateStore(directory, SHORT_RETENTION_CONFIG), 3)
    assert list_file_numbers(directory) == [0, 1, 2, 4, 5]
    report = cli("server", "versions", release_path, "--prune", "keep_versions=3", "--json").json
    assert report["deleted"] == [1]
    assert [item["version"] for item in report["versions"] if item["intact"]] == [0, 2, 4, 5]


def test_release_rollbacks_are_read_from_its_audit_log(release_path):
    with closing(sqlite3.connect(release_path / "server.db", autocommit=True)) as connection:
        connection.execute("INSERT INTO events (kind, detail) VALUES ('rollback', 'to version 0')")
    assert ServerDirectory(release_path).versions.list_abandoned_rounds() == [(1, 2)]


def test_release_file_is_checked_against_its_round_record(release_path):
    directory = ServerDirectory(release_path)
    damage_files(directory, "models/000002", "model")
    assert restart_store(directory).load().version == 1


def test_damaged_version_is_repaired_from_the_published_copy(server_directory, states):
    damage_files(server_directory, "models/000004")
    for _ in range(2):
        assert_states_equal(restart_store(server_directory).load().published, states[4].published)
    [detail] = list_damage_events(server_directory)
    assert "000004.safetensors" in detail
    assert "repaired" in detail


def test_damaged_copy_is_replaced(server_directory, states):
    damage_files(server_directory, "model")
    restart_store(server_directory).load()
    assert_states_equal(ModelFile.load(server_directory.model_path).state, states[4].published)


def test_last_intact_version_is_published_instead(server_directory, states, cli):
    damage_files(server_directory, "models/000004", "models/000002", "model")
    store = restart_store(server_directory)
    state = store.load()
    assert (state.version, state.completed_rounds, state.strategy_state["w"]) == (1, 4, 1)
    for actual in (state.candidate, ModelFile.load(server_directory.model_path).state):
        assert_states_equal(actual, states[1].published)
    [detail] = list_damage_events(server_directory)
    assert detail.endswith("version 1 is published instead")

    result = cli("server", "versions", server_directory.path, "--json")
    assert result.exit_code == 1
    versions = json.loads(result.stdout)["versions"]
    assert [item["version"] for item in versions if not item["intact"]] == [2, 4]
    assert "SHA-256" in cli("server", "rollback", server_directory.path, 2).error
    commit_rounds(store, 1)
    assert store.load().version == 5


def test_fallback_skips_abandoned_versions(server_directory, states):
    ModelRegistry(server_directory).roll_back(1)
    commit_rounds(restart_store(server_directory), 1)
    damage_files(server_directory, "models/000005", "model")
    assert restart_store(server_directory).load().version == 1


def test_damage_while_running_does_not_reach_the_published_copy(server_directory, states):
    store = restart_store(server_directory)
    store.load()
    damage_files(server_directory, "models/000004")
    commit_rounds(store, 1, is_published=False)
    assert_states_equal(ModelFile.load(server_directory.model_path).state, states[4].published)


def test_damaged_candidate_and_momentum_are_dropped(server_directory, states):
    commit_rounds(restart_store(server_directory), 1, is_published=False)
    damage_files(server_directory, "models/000005")
    (server_directory.path / "velocity/000004.safetensors").write_text("")
    for _ in range(2):
        state = restart_store(server_directory).load()
        assert_states_equal(state.candidate, states[4].published)
        assert state.strategy_state == {}
    assert len(list_damage_events(server_directory)) == 2


@pytest.mark.parametrize(("overrides", "expected_index"), [([], 0), (["seed=99"], 1)])
def test_damaged_starting_model_is_replaced(server_directory, states, overrides, expected_index):
    damage_files(server_directory, "models/000000")
    store = DirectoryStateStore(server_directory, load_server_config(*overrides))
    assert_states_equal(store.starting_weights, states[expected_index].published)


def test_directory_without_an_intact_version_is_an_error(server_directory, states):
    for path in server_directory.path.rglob("*.safetensors"):
        path.unlink()
    with pytest.raises(StorageError, match="restore the directory from a backup"):
        ModelRegistry(server_directory).load_state()


def test_lack_of_file_descriptors_is_not_damage(server_directory, states, monkeypatch):
    load_model_file = ModelFile.load

    def load_unless_momentum(path):
        if path.parent.name == "velocity":
            raise OSError(errno.EMFILE, "Too many open files")
        return load_model_file(path)

    with monkeypatch.context() as patch:
        patch.setattr(ModelFile, "load", load_unless_momentum)
        with pytest.raises(OSError, match="Too many open files"):
            restart_store(server_directory).load()
    assert restart_store(server_directory).load().strategy_state["w"] == 4
