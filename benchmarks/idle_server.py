"""The CPU use of a server whose sites are online, but have nothing to train on.

    python -m benchmarks.idle_server --sites 30

The server is a real `fedmask server run`. The sites run their real connection and ClientApp, as
threads of this process, so that hundreds fit in memory.
"""

import threading
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import psutil
import typer

from benchmarks.reporting import get_rss_mib, print_row
from fedmask.flower.grids import create_context
from fedmask.flower.node import connect_node
from fedmask_client.config import SiteConfig
from fedmask_client.federation.app import create_client_app
from fedmask_client.federation.chunk_cache import create_chunk_cache
from fedmask_client.federation.enrollment import join_federation
from fedmask_client.federation.hooks import SiteHooks
from fedmask_client.federation.server_client import create_server_client
from fedmask_client.federation.site_client import create_site_client
from fedmask_client.storage.directory import SiteDirectory
from fedmask_server.enrollment.invites import create_invite
from fedmask_server.storage.directory import ServerDirectory
from fedmask_simulation.demo.processes import find_free_port
from tests.helpers.deployment import SITE_OVERRIDES, get_log_path, run_service, set_state_home

_POLL_INTERVAL_SECONDS = 0.5


def _run_site(site: SiteDirectory, config: SiteConfig) -> None:
    """Reply to the server until it stops."""
    client = create_site_client(site, config, SiteHooks(site, config))
    app = create_client_app(lambda _: client)
    context = create_context()
    with (
        suppress(httpx.HTTPError),
        create_server_client(site, site.invite) as http_client,
        connect_node(http_client, site.identity_key, create_chunk_cache(site)) as node,
    ):
        while True:
            node.handle_next_message(app, context)


def _start_site(root: Path, server: ServerDirectory, name: str) -> threading.Thread:
    invite_path = root / f"{name}.invite"
    create_invite(server, name, 1, invite_path)
    site = join_federation(invite_path, root / name, SITE_OVERRIDES)
    thread = threading.Thread(target=_run_site, args=(site, site.load_config([])))
    thread.start()
    return thread


def main(sites: int = 30, warm_up_seconds: float = 40, sample_seconds: float = 60) -> None:
    """Print Markdown table rows."""
    with TemporaryDirectory() as directory_name:
        root = Path(directory_name)
        set_state_home(root)
        server = ServerDirectory.create(root / "server", "127.0.0.1", find_free_port())
        with run_service(server) as child:
            while server.activity.get_wait_reason() is None:
                assert child.poll() is None, get_log_path(server).read_text()
                time.sleep(_POLL_INTERVAL_SECONDS)
            threads = [_start_site(root, server, f"site-{index}") for index in range(sites)]
            time.sleep(warm_up_seconds)
            process = psutil.Process(child.pid)
            cpu_percent = process.cpu_percent(sample_seconds)
            assert sum(site.is_online for site in server.sites.list_sites()) == sites
            print_row(f"Idle server CPU, {sites} sites", f"{cpu_percent:.1f}% of a core")
            print_row("Server memory", f"{get_rss_mib(process)} MiB")
        for thread in threads:
            thread.join()


if __name__ == "__main__":
    typer.run(main)
