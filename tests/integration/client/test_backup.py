"""`fedmask client backup` and `restore`, and what a plain copy of a site directory gives."""

import shutil
import stat
from pathlib import Path, PurePosixPath

import numpy as np
import pytest

from fedmask.common.filesystem import write_atomic
from fedmask.storage.archive import ArchiveWriter, create_archive
from fedmask_client.config import DEFAULT_EPSILON
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.keys import KEY_VARIABLE, KeyPurpose, StoreKeyError
from fedmask_client.storage.ledger_file import LedgerEntry, PrivacyCharge
from fedmask_client.storage.slots import SlotRepository
from fedmask_client.storage.splits import DataSplit
from tests.helpers.adapter import STEPS, add_images, run_until_exhausted, start_tasks
from tests.helpers.crops import make_colored_crops
from tests.helpers.site import make_camera_config
from tests.helpers.site_storage import add_labeled_images

PASSPHRASE = "a passphrase for tests"
CAMERA_URL = "rtsp://admin:camera-password@127.0.0.1:9/a"


@pytest.fixture(autouse=True)
def set_passphrase(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FEDMASK_PASSPHRASE", PASSPHRASE)


@pytest.fixture
def site(site_directory):
    """A site with ten labeled images and a camera."""
    faces = make_colored_crops(10)
    add_labeled_images(site_directory, faces.crops, faces.label)
    site_directory.open_camera_store().add_camera(CAMERA_URL, "a", "gate", make_camera_config())
    return site_directory


@pytest.fixture
def backup_path(site, cli):
    return Path(cli("client", "backup", site.path, "--out", "site.backup", "--json").json["backup"])


@pytest.fixture
def switch_machine(tmp_path, monkeypatch):
    """A function that switches to a new `XDG_STATE_HOME`, and returns it."""

    def set_state_home():
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "other-state"))
        return tmp_path / "other-state"

    return set_state_home


def restore_site(cli, backup_path, path="restored", *, is_moved=False):
    options = ["--json", "--moved"] if is_moved else ["--json"]
    return SiteDirectory(
        Path(cli("client", "restore", backup_path, path, *options).json["directory"])
    )


def read_files(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_copied_directory_gives_no_key(site, switch_machine):
    store_key = site.keys.load_store_key()
    keys = [store_key.secret, *map(store_key.derive_key, KeyPurpose)]
    secrets = [*keys, *(key.hex().encode() for key in keys), b"camera-password"]
    copy_path = shutil.copytree(site.path, Path("copy"))
    for path, content in read_files(copy_path).items():
        assert not any(secret in content for secret in secrets), path

    switch_machine()
    copy = SiteDirectory(copy_path)
    for open_store in (copy.open_crop_store, copy.open_camera_store, copy.open_model_store):
        with pytest.raises(StoreKeyError, match="is missing"):
            open_store()


def test_whole_site_moves_to_another_machine(site, cli, switch_machine):
    write_atomic(site.path / "models/Tür 1.bin", b"model")
    status = cli("client", "status", site.path, "--json").json
    assert cli("client", "backup", site.path, "--out", "site.backup").exit_code == 0
    content = Path("site.backup").read_bytes()
    for plaintext in (b"SQLite", b"PRIVATE KEY", b"gate", site.keys.load_store_key().secret):
        assert plaintext not in content

    state_home = switch_machine()
    restored = restore_site(cli, "site.backup", is_moved=True)
    assert cli("client", "status", restored.path, "--json").json == status
    assert restored.load_config() == site.load_config()
    assert restored.dashboard_token == site.dashboard_token
    assert (restored.path / "models/Tür 1.bin").read_bytes() == b"model"
    assert restored.open_camera_store().list_cameras()[0].location == CAMERA_URL
    np.testing.assert_array_equal(
        restored.open_crop_store().load_training_faces().crops,
        site.open_crop_store().load_training_faces().crops,
    )
    assert restored.keys.key_path.is_relative_to(state_home)
    assert {path.name for path in restored.path.iterdir()} == {
        path.name for path in site.path.iterdir()
    }
    for path in (
        restored.path,
        restored.keys.key_path,
        restored.database.path,
        Path("site.backup"),
    ):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


def test_ledger_moves_with_the_site_and_never_reverts(site, cli, switch_machine):
    def charge_site(directory, epsilon):
        ledger = directory.ledger
        with ledger.open_transaction():
            ledger.add_slots("first", SlotRepository(directory.database).list_slots(10))
            ledger.add_entry(
                LedgerEntry(
                    generation="first",
                    split=DataSplit.TRAINING,
                    charge=PrivacyCharge(noise_multiplier=1, sample_rate=1, steps=1),
                    epsilon=epsilon,
                    budget=8,
                )
            )

    charge_site(site, 1)
    assert cli("client", "backup", site.path, "--out", "site.backup").exit_code == 0
    charge_site(site, 2)
    assert restore_site(cli, "site.backup", "same-machine").ledger.get_spent().epsilon == 2
    switch_machine()
    moved = restore_site(cli, "site.backup", "other-machine", is_moved=True)
    assert moved.ledger.get_spent().epsilon == 1


def test_restore_without_the_ledger_renews_no_budget(site, backup_path, cli, switch_machine):
    assert run_until_exhausted(start_tasks(site)) == [8] * STEPS
    switch_machine()
    for path in ("first", "second"):  # The second finds the ledger that the first has created.
        cli_result = cli("client", "restore", backup_path, path, "--json")
        assert cli_result.json["budget_spent"]
        assert "--moved" in cli_result.stderr
    restored = SiteDirectory(Path("second"))
    add_images(restored, range(10, 15))
    assert run_until_exhausted(start_tasks(restored)) == [4] * STEPS


def test_move_keeps_unused_labels_also_after_a_restore_without_the_option(
    backup_path, cli, switch_machine
):
    switch_machine()
    assert restore_site(cli, backup_path, "mistake").ledger.get_spent().epsilon == DEFAULT_EPSILON
    moved = restore_site(cli, backup_path, is_moved=True)
    assert run_until_exhausted(start_tasks(moved), round_number=9) == [8] * STEPS


def test_restoring_a_site_without_faces_spends_nothing(site_directory, cli, switch_machine):
    assert cli("client", "backup", site_directory.path, "--out", "site.backup").exit_code == 0
    switch_machine()
    assert restore_site(cli, "site.backup").ledger.get_spent().epsilon == 0


def test_backup_of_a_running_site(site, cli, switch_machine):
    with site.hold_run_lock(), site.database.open_transaction():
        site.cameras.mark_finished("gate")  # It is committed only after the backup.
        cli_result = cli("client", "backup", site.path, "--out", "site.backup")
    assert cli_result.exit_code == 0
    switch_machine()
    assert not restore_site(cli, "site.backup").cameras.list_summaries()[0].finished


@pytest.mark.parametrize("change_count", [1, 100])
def test_files_match_the_database(site, cli, monkeypatch, change_count):
    versions = iter(range(1, change_count + 1))
    add_member = ArchiveWriter.add_member

    def publish_version(version):
        write_atomic(site.path / "zz.model", str(version))
        site.activity.set_description(str(version))

    def publish_and_add_member(archive, name, file):
        if name.name == "identity.key" and (version := next(versions, None)):
            publish_version(version)
        add_member(archive, name, file)

    publish_version(0)
    monkeypatch.setattr(ArchiveWriter, "add_member", publish_and_add_member)
    result = cli("client", "backup", site.path, "--out", "out/site.backup")
    if change_count > 1:
        assert "stop `run`" in result.error
        assert not any(Path("out").iterdir())
    else:
        restored = restore_site(cli, "out/site.backup")
        assert (restored.path / "zz.model").read_text() == restored.activity.get_description()


def test_failed_restore_leaves_nothing(backup_path, cli, switch_machine, monkeypatch):
    state_home = switch_machine()
    Path("truncated").write_bytes(backup_path.read_bytes()[:-1])
    with create_archive(Path("other"), PASSPHRASE) as archive, backup_path.open("rb") as file:
        archive.add_member(PurePosixPath("server/server.db"), file)
    Path("empty").mkdir()
    for path, expected_error in [
        ("truncated", "truncated or damaged"),
        ("other", "not the backup of a site"),
        ("missing", "missing: No such file"),
        ("pilot", "pilot: Is a directory"),
    ]:
        assert expected_error in cli("client", "restore", path, "empty").error
        assert not any(Path("empty").iterdir())

    monkeypatch.setenv("FEDMASK_PASSPHRASE", "another passphrase")
    assert "wrong passphrase" in cli("client", "restore", backup_path, "new").error
    assert not Path("new").exists()
    assert not state_home.exists()


def test_nothing_but_a_backup_is_overwritten(site, backup_path, cli):
    Path("notes.txt").write_text("notes")
    files = read_files(Path())
    assert "not empty" in cli("client", "restore", backup_path, site.path).error
    for output_path, expected_error in [
        ("notes.txt", "is not a fedmask backup"),
        (".", "is not a fedmask backup"),
        (site.path / "site.backup", f"is inside {site.path}"),
    ]:
        assert expected_error in cli("client", "backup", site.path, "--out", output_path).error
    assert read_files(Path()) == files

    assert cli("client", "backup", site.path, "--out", backup_path).exit_code == 0
    assert backup_path.read_bytes() != files[backup_path]


def test_lost_key_fails_a_backup_and_is_restored(site, backup_path, cli):
    content = backup_path.read_bytes()
    site.keys.key_path.unlink()
    assert "is missing" in cli("client", "backup", site.path, "--out", backup_path).error
    assert backup_path.read_bytes() == content

    restore_site(cli, backup_path)
    assert site.open_camera_store().list_cameras()[0].location == CAMERA_URL


def test_restore_with_an_external_key(site, backup_path, cli, switch_machine, monkeypatch):
    state_home = switch_machine()
    monkeypatch.setenv(KEY_VARIABLE, "ab" * 32)
    assert "unset it" in cli("client", "restore", backup_path, "restored").error

    monkeypatch.setenv(KEY_VARIABLE, site.keys.key_path.read_text())
    assert cli("client", "restore", backup_path, "restored", "--json").json["key"] == KEY_VARIABLE
    assert not list(state_home.rglob("store.key"))


def test_restore_keeps_the_key_out_of_the_new_directory(backup_path, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "restored/state"))
    assert "inside the site directory" in cli("client", "restore", backup_path, "restored").error
    assert not Path("restored").exists()
