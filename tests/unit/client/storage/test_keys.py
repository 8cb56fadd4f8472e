import hmac
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.keys import KEY_VARIABLE, KeyPurpose, StoreKeyError

OTHER_KEY_TEXT = "ab" * 32


@pytest.fixture
def key_text(site_directory):
    """The content of the key file of `site_directory`, which is bound to that key."""
    site_directory.keys.load_store_key()
    return site_directory.keys.key_path.read_text()


@pytest.fixture
def exposed_keys(site_directory, key_text):
    """The `KeyRepository` of a site that has its key in its directory, and no state directory."""
    site_directory.keys.exposed_key_path.write_text(key_text)
    shutil.rmtree(site_directory.state_path)
    return site_directory.keys


def set_credential(monkeypatch, directory, key_text):
    (directory / "fedmask-store-key").write_text(key_text)
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(directory))


def test_key_derivation_labels(site_directory, key_text):
    derived_keys = [site_directory.keys.derive_key(purpose) for purpose in KeyPurpose]
    labels = [b"crops", b"digests", b"cameras", b"models"]
    store_key = bytes.fromhex(key_text)
    assert derived_keys == [hmac.digest(store_key, label, "sha256") for label in labels]


def test_only_first_key_is_accepted(site_directory, key_text, monkeypatch):
    keys = site_directory.keys
    expected_key = keys.derive_key(KeyPurpose.CROPS)
    keys.key_path.unlink()
    with pytest.raises(StoreKeyError, match="is missing; restore it"):
        keys.derive_key(KeyPurpose.CROPS)

    monkeypatch.setenv(KEY_VARIABLE, OTHER_KEY_TEXT)
    with pytest.raises(StoreKeyError, match="not the key"):
        keys.derive_key(KeyPurpose.CROPS)

    monkeypatch.setenv(KEY_VARIABLE, key_text)
    assert keys.derive_key(KeyPurpose.CROPS) == expected_key


def test_source_precedence(site_directory, key_text, tmp_path, monkeypatch):
    keys = site_directory.keys
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))  # It has no store key yet.
    assert keys.load_store_key().source == str(keys.key_path)
    set_credential(monkeypatch, tmp_path, key_text)
    assert keys.load_store_key().source == str(tmp_path / "fedmask-store-key")
    monkeypatch.setenv(KEY_VARIABLE, key_text)
    assert keys.load_store_key().source == KEY_VARIABLE


@pytest.mark.parametrize("text", ["00" * 31, "zz" * 32])
def test_malformed_key_creates_no_site(tmp_path, monkeypatch, text):
    monkeypatch.setenv(KEY_VARIABLE, text)
    with pytest.raises(StoreKeyError, match=f"{KEY_VARIABLE}: expected 64 hexadecimal digits"):
        SiteDirectory.create(tmp_path / "site")
    assert not (tmp_path / "site").exists()


@pytest.mark.parametrize("source", ["environment", "credential"])
def test_external_key_is_not_written(tmp_path, state_home, monkeypatch, source):
    if source == "environment":
        monkeypatch.setenv(KEY_VARIABLE, OTHER_KEY_TEXT)
    else:
        set_credential(monkeypatch, tmp_path, OTHER_KEY_TEXT)
    site = SiteDirectory.create(tmp_path / "site")
    assert site.keys.load_store_key().secret.hex() == OTHER_KEY_TEXT
    assert [*site.path.rglob("store.key"), *state_home.rglob("store.key")] == []


@pytest.mark.usefixtures("key_text")
def test_missing_key_error_names_its_last_path(site_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "other-user"))
    with pytest.raises(StoreKeyError) as raised:
        SiteDirectory(site_directory.path).keys.load_store_key()
    assert str(site_directory.keys.key_path) in raised.value.remedy


def test_concurrent_opens_move_an_exposed_key(site_directory, exposed_keys, key_text):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(SiteDirectory, [site_directory.path] * 3))
    assert not exposed_keys.exposed_key_path.exists()
    assert list(site_directory.state_path.glob("store.key*")) == [exposed_keys.key_path]
    assert exposed_keys.key_path.read_text() == key_text
    assert stat.S_IMODE(exposed_keys.key_path.stat().st_mode) == 0o600


@pytest.mark.parametrize("failing_call", ["os.fsync", "os.replace", "os.unlink"])
def test_interrupted_move_loses_no_key(
    site_directory, exposed_keys, key_text, monkeypatch, failing_call
):
    def interrupt_call(*arguments, **options):
        raise KeyboardInterrupt

    site_directory.prepare_state_directory()
    with monkeypatch.context() as patch:
        patch.setattr(failing_call, interrupt_call)
        with pytest.raises(KeyboardInterrupt):
            SiteDirectory(site_directory.path)
    assert exposed_keys.exposed_key_path.read_text() == key_text

    SiteDirectory(site_directory.path)
    assert not exposed_keys.exposed_key_path.exists()
    assert exposed_keys.key_path.read_text() == key_text


def test_exposed_key_is_used_if_it_cannot_be_moved(site_directory, exposed_keys, caplog):
    site_directory.state_path.touch()
    keys = SiteDirectory(site_directory.path).keys
    assert keys.load_store_key().source == str(exposed_keys.exposed_key_path)
    assert "store.key was not moved" in caplog.text


def test_another_user_does_not_move_the_key(site_directory, exposed_keys, monkeypatch):
    monkeypatch.setattr("os.geteuid", lambda: os.getuid() + 1)
    keys = SiteDirectory(site_directory.path).keys
    assert keys.load_store_key().source == str(exposed_keys.exposed_key_path)
    assert not site_directory.state_path.exists()


def test_linked_key_is_not_copied(site_directory, exposed_keys, tmp_path):
    target_path = exposed_keys.exposed_key_path.rename(tmp_path / "removable.key")
    exposed_keys.exposed_key_path.symlink_to("../removable.key")
    SiteDirectory(site_directory.path).keys.load_store_key()
    assert exposed_keys.key_path.readlink() == target_path
    assert not exposed_keys.exposed_key_path.is_symlink()


def test_wrong_exposed_key_replaces_nothing(site_directory, key_text, caplog):
    keys = site_directory.keys
    keys.exposed_key_path.write_text(OTHER_KEY_TEXT)
    SiteDirectory(site_directory.path).keys.load_store_key()
    assert keys.key_path.read_text() == key_text
    assert keys.exposed_key_path.read_text() == OTHER_KEY_TEXT
    assert "not the key of this site's store" in caplog.text


def test_replaced_key_file_is_kept(site_directory, key_text):
    keys = site_directory.keys
    store_key = keys.load_store_key()
    keys.key_path.write_text(OTHER_KEY_TEXT)
    keys.save_store_key(store_key)
    contents = [path.read_text() for path in sorted(site_directory.state_path.glob("store.key*"))]
    assert contents == [key_text, OTHER_KEY_TEXT]
