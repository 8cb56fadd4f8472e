"""Round times and server load in a deployment of many sites, all running on this machine.

python -m benchmarks.many_sites OUT
"""

import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import psutil
import typer

from benchmarks.reporting import get_rss_mib, print_row, time_command
from fedmask_server.storage.directory import ServerDirectory
from fedmask_simulation.demo.processes import find_free_port
from tests.helpers.deployment import create_deployment, has_spent_budgets, run_service

_IDLE_SAMPLE_SECONDS = 60
_POLL_INTERVAL_SECONDS = 0.5


def measure_idle_server(server: ServerDirectory, process: psutil.Process) -> None:
    """Print the response times, CPU use and memory of a server whose sites are all online."""
    time_command("`server status`", "server", "status", server.path, repeat_count=3)
    dashboard_url = server.get_run_status().dashboard_url
    assert dashboard_url
    response = httpx.get(dashboard_url, follow_redirects=True, trust_env=False).raise_for_status()
    print_row("The dashboard", f"{response.elapsed.total_seconds():.3f} s")
    print_row("Idle server CPU", f"{process.cpu_percent(_IDLE_SAMPLE_SECONDS):.1f}% of a core")
    print_row("Server memory", f"{get_rss_mib(process)} MiB")


def main(output_directory: Path, sites: int = 30) -> None:
    """Run rounds with every site until the budgets are spent, and print Markdown table rows."""
    overrides = [f"min_sites={sites}"]
    deployment = create_deployment(output_directory, find_free_port(), sites, overrides)
    server = deployment.server
    with ExitStack() as stack:
        start_time = time.monotonic()
        server_process = stack.enter_context(run_service(server))
        site_processes = [stack.enter_context(run_service(site)) for site in deployment.sites]
        while not has_spent_budgets(server):
            for process in (server_process, *site_processes):
                assert process.poll() is None, f"see the logs in {output_directory}"
            time.sleep(_POLL_INTERVAL_SECONDS)
        elapsed = time.monotonic() - start_time

        print_row("From the start to the end of the last round", f"{elapsed:.0f} s")
        for record in server.rounds.list_rounds():
            title = f"Round {record.round_number}, {len(record.participants)} sites"
            print_row(title, f"{record.duration_seconds:.1f} s")
        measure_idle_server(server, psutil.Process(server_process.pid))


if __name__ == "__main__":
    typer.run(main)
