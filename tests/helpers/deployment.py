"""Creating and running a server and its sites on loopback."""

import os
import subprocess
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from fedmask.common.issues import IssueCollector, log_issue
from fedmask.data.loader import read_dataset
from fedmask.data.sample import write_sample
from fedmask_client.models.ingestion import add_data
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.state_path import STATE_HOME_VARIABLE
from fedmask_server.enrollment.invites import create_invite
from fedmask_server.federation.monitor import WaitCause
from fedmask_server.storage.directory import ServerDirectory
from fedmask_simulation.demo.processes import run_child

SITE_OVERRIDES = ["threads=1", "device=cpu"]

_INVITE_HOURS = 24


class Deployment(NamedTuple):
    """The directories of a federation."""

    server: ServerDirectory
    sites: list[SiteDirectory]


def set_state_home(root: Path) -> None:
    """Keep the keys and ledgers of new sites in `root/state`, not in the user's own directory."""
    os.environ[STATE_HOME_VARIABLE] = str(root.absolute() / "state")


def create_deployment(
    root: Path,
    port: int,
    site_count: int,
    server_overrides: Sequence[str],
    *,
    images_per_site: int = 10,
) -> Deployment:
    """Create `server`, `sample`, `state` and `site-N` in `root`. Each site stores sample images.

    The sites hold invites for 127.0.0.1:`port`, and enroll when they first run.
    """
    set_state_home(root)
    write_sample(root / "sample", images_per_site * site_count)
    images = read_dataset(root / "sample").images
    server = ServerDirectory.create(root / "server", "127.0.0.1", port, server_overrides)
    sites = []
    for index in range(site_count):
        name = f"site-{index}"
        invite = create_invite(server, name, _INVITE_HOURS, root / f"{name}.invite")
        site = SiteDirectory.create(root / name, invite, SITE_OVERRIDES)
        add_data(site.open_crop_store(), images[index::site_count], IssueCollector(log_issue))
        sites.append(site)
    return Deployment(server, sites)


def get_log_path(directory: ServerDirectory | SiteDirectory) -> Path:
    """Return the file, beside `directory`, to which `run_service` appends the output."""
    return directory.path.with_suffix(".log")


def run_service(
    directory: ServerDirectory | SiteDirectory, *overrides: str
) -> AbstractContextManager[subprocess.Popen[bytes]]:
    """Run `fedmask server run` or `fedmask client run`, and kill it at the end of the block."""
    role = "server" if isinstance(directory, ServerDirectory) else "client"
    return run_child(get_log_path(directory), role, "run", directory.path, *overrides)


def has_spent_budgets(server: ServerDirectory) -> bool:
    """Return whether the server waits for its sites to get new labels."""
    reason = server.activity.get_wait_reason()
    return reason is not None and reason.cause is WaitCause.BUDGETS_SPENT


def is_waiting_for_server(site: SiteDirectory) -> bool:
    """Return whether the site's training process has started, and has failed to connect."""
    return site.activity.get_description().startswith("Waiting for ")
