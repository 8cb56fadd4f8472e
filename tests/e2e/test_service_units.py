"""The systemd units, as `systemd-analyze` rates them."""

import shutil
import subprocess
from pathlib import Path

import pytest

from fedmask_client.storage.keys import CREDENTIAL_NAME
from fedmask_client.storage.state_path import get_state_path

REPOSITORY_ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
@pytest.mark.parametrize("role", ["client", "server"])
def test_unit_is_hardened(role):
    unit_path = REPOSITORY_ROOT / role / f"fedmask-{role}.service"
    command = ["systemd-analyze", "security", "--offline=true", "--threshold=20", unit_path]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout
    assert f"{unit_path.name}:" not in result.stderr  # That prefix marks a line it cannot parse.


def test_site_unit_and_its_user_share_a_writable_state_directory(monkeypatch):
    text = (REPOSITORY_ROOT / "client/fedmask-client.service").read_text()
    options = dict(line.split("=", 1) for line in text.splitlines() if "=" in line)
    monkeypatch.setenv(*options["Environment"].replace("%S", "/var/lib").split("="))
    service_path = get_state_path("id")

    monkeypatch.delenv("XDG_STATE_HOME")
    monkeypatch.setenv("HOME", "/var/lib/fedmask")
    assert get_state_path("id") == service_path
    writable_paths = [Path("/var/lib", name) for name in options["StateDirectory"].split()]
    assert service_path.parent in writable_paths
    assert options["#LoadCredentialEncrypted"].startswith(f"{CREDENTIAL_NAME}:")
