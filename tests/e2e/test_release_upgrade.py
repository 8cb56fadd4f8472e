"""The documented upgrade procedure, on the directories that release 1e885b4 wrote."""

from contextlib import ExitStack

import pytest

from fedmask import __version__
from fedmask.models.serialization import ModelFile
from fedmask_simulation.demo.processes import run_child
from tests.helpers.assertions import assert_states_equal
from tests.helpers.release import copy_release_files, move_to_free_port
from tests.helpers.waiting import wait_until

SITES = ["north", "south", "west"]


@pytest.mark.slow
def test_federation_from_the_release_continues(cli, tmp_path, state_home, monkeypatch):
    """The server is upgraded first, and paused until its sites follow. No setting has to change."""
    directory = copy_release_files(tmp_path)
    move_to_free_port(directory)
    server = directory / "server"
    log_path = tmp_path / "run.log"
    monkeypatch.setenv("FEDMASK_PASSPHRASE", "a passphrase for the backup")

    def get_server_status():
        return cli("server", "status", server, "--json").json

    def list_site_versions():
        return [(site["version"], site["model_version"]) for site in get_server_status()["sites"]]

    def list_intact_versions(*options):
        versions = cli("server", "versions", server, "--json", *options).json["versions"]
        return sorted(item["version"] for item in versions if item["intact"])

    def get_privacy(site):
        return cli("client", "status", directory / site, "--json").json["privacy"]

    assert cli("server", "pause", server).exit_code == 0
    assert list_intact_versions() == [0, 1, 2]
    backup = cli("server", "backup", server, "--out", tmp_path / "server.backup", "--json").json
    assert backup["damaged_versions"] == []
    last_round = get_server_status()["last_round"]
    assert list_site_versions() == [(None, None)] * len(SITES)

    with ExitStack() as stack:
        overrides = ["rounds=3", "keep_versions=1"]
        process = stack.enter_context(run_child(log_path, "server", "run", server, *overrides))
        north_epsilon = get_privacy("north")["epsilon"]
        for camera in ("gate", "camera-1"):  # Their addresses have no server.
            assert cli("client", "remove-camera", directory / "north", camera).exit_code == 0
        for site in SITES:
            result = cli("client", "backup", directory / site, "--out", tmp_path / f"{site}.backup")
            assert result.exit_code == 0, result.stderr
            stack.enter_context(run_child(log_path, "client", "run", directory / site))
        wait_until(lambda: list_site_versions() == [(__version__, 2)] * len(SITES), timeout=300)
        status = get_server_status()
        assert (status["round"], status["paused"], status["restore"]) == (2, True, None)
        assert cli("server", "resume", server).exit_code == 0
        assert process.wait(300) == 0, log_path.read_text()

    new_round = get_server_status()["last_round"]
    assert (new_round["round"], new_round["sites"]) == (3, SITES)
    assert (last_round["privacy_mode"], new_round["privacy_mode"]) == ("full_model", "dp_adapter")
    assert new_round["before_sha256"] == last_round["after_sha256"]
    published = ModelFile.load(server / "model.safetensors").state
    for site in SITES:
        assert_states_equal(ModelFile.load(directory / site / "model.safetensors").state, published)
    # Retention deletes the release's versions only when the operator asks for it.
    assert list_intact_versions() == [0, 1, 2, 3]
    assert list_intact_versions("--prune", "keep_versions=1") == [0, 3]

    # north had set a budget, and continues with its rest. The others get the default.
    north, south, west = map(get_privacy, SITES)
    assert 0 < north_epsilon < north["epsilon"] <= north["budget"] == 50
    assert all(0 < site["epsilon"] <= site["budget"] <= 8 for site in (south, west))
    assert not list(directory.glob("*/store.key"))
    assert len(list(state_home.glob("fedmask/*/store.key"))) == len(SITES)
    log = log_path.read_text()
    assert "privacy.mode=dp_adapter does not use batch_size" in log
    assert "Traceback" not in log
