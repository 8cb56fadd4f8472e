"""Commands on a server directory that is in use, newer, or edited by the operator."""

import pytest


def test_second_run_and_second_init_are_rejected(server_directory, cli):
    path = server_directory.path
    with server_directory.hold_run_lock():
        assert "another `run`" in cli("server", "run", path).error
        assert cli("server", "status", path, "--json").json["running"]
    assert cli("server", "status", path, "--json").json["activity"] == "stopped"
    assert "not empty" in cli("server", "init", path, "--host", "localhost").error


@pytest.mark.usefixtures("superlink")
def test_busy_port_is_reported(server_directory, cli):
    error = cli("server", "run", server_directory.path).error
    assert f"port {server_directory.address.port}" in error


def test_newer_directory_requires_upgrade(server_directory, cli):
    with server_directory.database.open_transaction() as connection:
        connection.execute("PRAGMA user_version = 999")
    assert "upgrade fedmask" in cli("server", "status", server_directory.path).error


def test_settings_file_allows_bom_crlf_comments_and_spaces(server_directory):
    content = b"\xef\xbb\xbf# note\r\n\r\n rounds = 3  # few\r\nlr=0.1"
    (server_directory.path / "settings.txt").write_bytes(content)
    assert server_directory.settings_file.read_overrides() == ["rounds=3", "lr=0.1"]
