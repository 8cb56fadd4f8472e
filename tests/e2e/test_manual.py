"""The commands on the manual's role pages, run in order, on loopback and on a small sample."""

import re
import shlex
import shutil
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from fedmask_client.storage.directory import SiteDirectory
from fedmask_server.storage.directory import ServerDirectory
from fedmask_simulation.demo.processes import find_free_port, run_child
from tests.helpers.config import TINY_LOCATOR
from tests.helpers.waiting import wait_until

REPOSITORY_ROOT = Path(__file__).parents[2]
DIRECTORY_CLASSES = {"server": ServerDirectory, "client": SiteDirectory}
SHORT_RUN_OVERRIDES = {
    "simulate": ["rounds=1", "clients=2", "participants=2", "model.size=16"],
    "search": ["epochs=1", "model.size=16"],
    "train": ["epochs=1", "model.size=64"],
}


@pytest.fixture
def small_dataset(sample_directory, tmp_path):
    """The first ten images of the sample."""
    directory = tmp_path / "small-sample"
    directory.mkdir()
    for path in sample_directory.glob("crowd-00*"):
        shutil.copy(path, directory)
    return directory


def extract_commands(page_name, dataset):
    """Return the arguments of each `fedmask` command on a page, with local hosts and paths."""
    markdown = (REPOSITORY_ROOT / "docs" / page_name).read_text()
    script = "".join(re.findall(r"```sh\n(.*?)```", markdown, re.DOTALL))
    replacements = {
        r"masks\.example\.org": "127.0.0.1",
        r"\b8443\b": str(find_free_port()),
        r"10\.0\.0\.\d": f"127.0.0.1:{find_free_port()}",
        r"\b(DATA|VAL|WIDER|MASKS)\b": str(dataset),
        r"\\\n": " ",
        r"examples/": f"{REPOSITORY_ROOT}/examples/",
        r"(?<=rollback federation )\d+": "0",
    }
    for pattern, replacement in replacements.items():
        script = re.sub(pattern, replacement, script)
    commands = [shlex.split(line, comments=True) for line in script.splitlines()]
    return [command[1:] for command in commands if command[:1] == ["fedmask"]]


def get_short_run_overrides(arguments):
    overrides = SHORT_RUN_OVERRIDES.get(arguments[0], [])
    return overrides + TINY_LOCATOR if "model=drfl" in arguments else overrides


@contextmanager
def run_in_background(arguments, log_path):
    """Run `ROLE run DIRECTORY`. The block starts once it reports its first activity."""
    role, _, path = arguments[:3]
    with run_child(log_path, *arguments):
        directory = DIRECTORY_CLASSES[role](Path(path))
        wait_until(lambda: directory.get_run_status().activity not in ("stopped", "starting"))
        yield
    assert "Traceback" not in log_path.read_text()


@pytest.mark.parametrize(
    ("page_name", "min_command_count"), [("operator.md", 6), ("site.md", 7), ("research.md", 6)]
)
def test_documented_commands_succeed(
    page_name, min_command_count, cli, small_dataset, create_invite, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FEDMASK_PASSPHRASE", "a passphrase for the backup")
    if page_name == "site.md":
        create_invite("north-gate")
    commands = extract_commands(page_name, small_dataset)
    assert len(commands) >= min_command_count

    with ExitStack() as stack:
        for arguments in commands:
            if arguments[1] == "run":
                stack.enter_context(run_in_background(arguments, tmp_path / "run.log"))
            else:
                result = cli(*arguments, *get_short_run_overrides(arguments))
                assert result.exit_code == 0, (arguments, result.stderr)
