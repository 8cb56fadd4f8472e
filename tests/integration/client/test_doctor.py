"""`fedmask client doctor`, against a real server."""

import json

import pytest

from fedmask.config.loader import load_config
from fedmask_client.federation.enrollment import join_federation
from fedmask_server.config import ServerConfig
from fedmask_server.enrollment.invites import revoke_site
from fedmask_server.service import serve
from fedmask_server.storage.directory import ServerDirectory
from fedmask_simulation.demo.processes import find_free_port
from tests.helpers.waiting import shift_clock


def run_doctor(cli, site, *overrides):
    """Return the detail and remedy of each failed check, by the check's name."""
    result = cli("client", "doctor", site.path, "--json", *overrides)
    failures = {
        check["check"]: f"{check['detail']}; {check['remedy']}"
        for check in json.loads(result.stdout)["checks"]
        if not check["ok"]
    }
    assert result.exit_code == (1 if failures else 0)
    return failures


@pytest.mark.usefixtures("superlink")
def test_each_failure_has_its_remedy(server_directory, create_invite, tmp_path, cli, monkeypatch):
    site = join_federation(create_invite("a"), tmp_path / "a", ["keep.megabytes=1"])
    assert run_doctor(cli, site) == {}

    cli("client", "add-camera", site.path, f"rtsp://127.0.0.1:{find_free_port()}/a")
    revoke_site(server_directory, "a")
    shift_clock(monkeypatch, "fedmask_client.federation.connection_errors", seconds=60)
    failures = run_doctor(cli, site, "keep.megabytes=1e12", "device=cuda:99")
    expected_texts = {
        "disk": "lower keep.megabytes",
        "server": "revoked",
        "clock": "60 s ahead",
        "device": "device=cpu",
        "camera camera-1": "check its power",
    }
    assert failures.keys() == expected_texts.keys()
    for check_name, expected_text in expected_texts.items():
        assert expected_text in failures[check_name]

    site.keys.key_path.unlink()
    assert "restore it" in run_doctor(cli, site)["key"]


def test_unreachable_and_untrusted_servers_are_distinguished(
    server_directory, create_invite, tmp_path, cli
):
    site = join_federation(create_invite("a"), tmp_path / "a", ["keep.megabytes=1"])
    assert run_doctor(cli, site).keys() == {"server"}
    port = server_directory.address.port
    other_server = ServerDirectory.create(tmp_path / "other", "127.0.0.1", port)
    with serve(other_server, load_config(ServerConfig, "server")):
        assert "not the server that issued" in run_doctor(cli, site)["certificate"]


def test_text_output(site_directory, cli):
    lines = cli("client", "doctor", site_directory.path, "keep.megabytes=1e12").stdout.splitlines()
    assert lines[0].startswith("FAIL  disk: ")
    assert lines[1] == "      To fix: free disk space, or lower keep.megabytes"
    assert "ok    device: trains on cpu" in lines
