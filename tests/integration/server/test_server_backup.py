"""`fedmask server backup` and `restore`."""

import pytest

from fedmask.models.serialization import ModelFile
from fedmask.storage.archive import ArchiveWriter
from fedmask_server.storage.directory import ServerDirectory
from fedmask_server.storage.state_store import DirectoryStateStore
from tests.helpers.assertions import assert_states_equal
from tests.helpers.history import enroll_site, zero_file_range
from tests.helpers.server import commit_four_rounds, load_server_config, make_next_state

CONFIG = load_server_config("keep_versions=1", "keep_months=0")


@pytest.fixture(autouse=True)
def passphrase(monkeypatch):
    monkeypatch.setenv("FEDMASK_PASSPHRASE", "correct horse battery")


@pytest.fixture
def backup_path(tmp_path):
    return tmp_path / "server.backup"


def test_backup_during_rounds_restores_one_consistent_state(
    server_directory, backup_path, tmp_path, cli, monkeypatch
):
    site = enroll_site(server_directory, "north")
    store = DirectoryStateStore(server_directory, CONFIG)
    expected = commit_four_rounds(store)[4]
    add_member = ArchiveWriter.add_member

    def add_member_and_commit(archive, name, file):
        add_member(archive, name, file)
        assert store.commit(make_next_state(store.load()))

    with server_directory.hold_run_lock(), monkeypatch.context() as patch:
        patch.setattr(ArchiveWriter, "add_member", add_member_and_commit)
        assert cli("server", "backup", server_directory.path, "--out", backup_path).exit_code == 0
    assert b"PRIVATE KEY" not in backup_path.read_bytes()
    assert backup_path.stat().st_mode & 0o777 == 0o600
    assert server_directory.audit_log.list_events(1)[0].kind == "backup"

    path = tmp_path / "restored"
    report = cli("server", "restore", backup_path, path, "--json").json
    assert (report["round"], report["model_version"], report["sites"]) == (4, 4, ["north"])
    assert path.stat().st_mode & 0o777 == 0o700
    restored = ServerDirectory(path)
    assert restored.read_ca_certificate() == server_directory.read_ca_certificate()
    assert_states_equal(ModelFile.load(restored.model_path).state, expected.published)
    assert DirectoryStateStore(restored, CONFIG).load().strategy_state["w"] == 4

    assert "server.backup" in cli("server", "status", path, "--json").json["restore"]["detail"]
    assert site.fingerprint in cli("server", "resume", path).stdout
    assert cli("server", "status", path, "--json").json["restore"] is None


def test_backup_names_damaged_versions(server_directory, backup_path, cli):
    commit_four_rounds(DirectoryStateStore(server_directory, CONFIG))
    zero_file_range(server_directory.path / "models/000000.safetensors")
    result = cli("server", "backup", server_directory.path, "--out", backup_path, "--json")
    assert result.json["damaged_versions"] == [0]


def test_failed_restore_leaves_nothing(server_directory, backup_path, tmp_path, cli, monkeypatch):
    path = tmp_path / "restored"
    cli("server", "backup", server_directory.path, "--out", backup_path)
    assert "not empty" in cli("server", "restore", backup_path, server_directory.path).error
    assert "not the backup of a site" in cli("client", "restore", backup_path, path).error

    site_backup_path = tmp_path / "site.backup"
    cli("client", "backup", enroll_site(server_directory, "a").path, "--out", site_backup_path)
    assert "not the backup of a server" in cli("server", "restore", site_backup_path, path).error

    truncated_path = tmp_path / "truncated.backup"
    truncated_path.write_bytes(backup_path.read_bytes()[:-20])
    assert cli("server", "restore", truncated_path, path).error
    monkeypatch.setenv("FEDMASK_PASSPHRASE", "another passphrase")
    assert "passphrase" in cli("server", "restore", backup_path, path).error
    assert not path.exists()


def test_backup_replaces_no_other_file(server_directory, tmp_path, cli):
    notes_path = tmp_path / "notes.txt"
    notes_path.write_text("notes")
    for output_path, expected_error in [
        (notes_path, "is not a fedmask backup"),
        (server_directory.path / "server.backup", "is inside"),
    ]:
        result = cli("server", "backup", server_directory.path, "--out", output_path)
        assert expected_error in result.error
