import stat

import pytest

from fedmask.common.errors import StorageError
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.state_path import get_state_path


@pytest.mark.parametrize("value", ["", "relative/state"])
def test_default_is_below_the_home_directory(tmp_path, monkeypatch, value):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", value)
    assert get_state_path("id") == tmp_path / ".local/state/fedmask/id"


def test_each_site_has_a_private_state_directory(site_directory, state_home, tmp_path):
    other_site = SiteDirectory.create(tmp_path / "other")
    state_paths = {site_directory.state_path, other_site.state_path}
    assert set((state_home / "fedmask").iterdir()) == state_paths
    assert [stat.S_IMODE(path.stat().st_mode) for path in state_paths] == [0o700, 0o700]

    other_site.delete()
    assert list((state_home / "fedmask").iterdir()) == [site_directory.state_path]
    assert not other_site.path.exists()


def test_renamed_site_keeps_its_state_directory(site_directory, tmp_path):
    new_path = site_directory.path.rename(tmp_path / "renamed")
    assert SiteDirectory(new_path).state_path == site_directory.state_path


@pytest.mark.parametrize(
    ("name", "expected_error"), [("link", "inside the site directory"), ("file", "cannot write")]
)
def test_unusable_state_home_creates_no_site(tmp_path, monkeypatch, name, expected_error):
    (tmp_path / "link").symlink_to(tmp_path / "site/state")
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / name))
    with pytest.raises(StorageError, match=f"{expected_error}.*set XDG_STATE_HOME"):
        SiteDirectory.create(tmp_path / "site")
    assert not (tmp_path / "site").exists()


def test_site_id_cannot_name_another_directory(site_directory):
    with site_directory.database.open_transaction() as connection:
        connection.execute("UPDATE store SET site_id = '../elsewhere'")
    with pytest.raises(StorageError, match="invalid site ID"):
        SiteDirectory(site_directory.path)
