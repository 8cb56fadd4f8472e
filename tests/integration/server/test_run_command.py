import subprocess
import sys

from fedmask_server.storage.state_store import DirectoryStateStore
from tests.helpers.server import commit_four_rounds, load_server_config

RUN_WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None  # Importing it now raises.
from fedmask.cli.main import run_cli
sys.exit(run_cli(sys.argv[1:]))
"""


def test_server_starts_from_a_model_file_without_torch(server_directory):
    arguments = ["server", "run", server_directory.path, "rounds=0"]
    result = subprocess.run(
        [sys.executable, "-c", RUN_WITHOUT_TORCH, *arguments],
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("0 rounds are complete")
    assert server_directory.model_path.is_file()


def test_new_adapter_federation_cannot_start_from_scratch(cli, server_directory, tmp_path):
    initialized = cli("server", "init", tmp_path / "new", "--host", "127.0.0.1", "start=scratch")
    assert "privacy.mode=full_model" in initialized.error
    assert not (tmp_path / "new").exists()
    result = cli("server", "run", server_directory.path, "start=scratch", "rounds=0")
    assert "privacy.mode=full_model" in result.error


def test_existing_federation_runs_with_warnings_about_its_settings(cli, server_directory):
    commit_four_rounds(DirectoryStateStore(server_directory, load_server_config()))
    settings = ["start=scratch", "lr=0.1", "strategy.server_momentum=0.1", "steps=3", "rounds=0"]
    result = cli("server", "run", server_directory.path, *settings)
    assert result.exit_code == 0
    assert "dp_adapter does not use lr, strategy.server_momentum;" in result.stderr

    result = cli("server", "run", server_directory.path, *settings, "privacy.mode=full_model")
    assert "full_model does not use steps;" in result.stderr


def test_untrained_model_in_adapter_mode_gives_a_warning(cli, server_directory):
    result = cli("server", "run", server_directory.path, "model.width=4", "rounds=0")
    assert result.exit_code == 0
    assert "The model is untrained" in result.stderr
