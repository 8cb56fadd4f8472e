"""Working copies of the files that release 1e885b4 wrote."""

import shutil
from pathlib import Path

from fedmask_simulation.demo.processes import find_free_port

RELEASE_DIRECTORY = Path(__file__).parents[1] / "fixtures/release_1e885b4"
_STORED_PORT = "18443"


def copy_release_files(parent):
    """Copy the fixtures below `parent`, because opening a state directory migrates it."""
    return shutil.copytree(RELEASE_DIRECTORY, parent / "release")


def move_to_free_port(directory):
    """Replace the server's port in its address and in every invite below `directory`."""
    port = str(find_free_port())
    for pattern in ("server/address.json", "*.invite", "*/invite.json"):
        for path in directory.glob(pattern):
            path.write_text(path.read_text().replace(_STORED_PORT, port, 1))
