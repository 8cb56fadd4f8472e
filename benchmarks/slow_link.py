"""One round with training, in which each of three sites has its own slow link.

python -m benchmarks.slow_link OUT --kilobits 64 --mode full_model
"""

import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import typer

from benchmarks.reporting import print_row
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask_simulation.demo.processes import find_free_port
from tests.helpers.deployment import create_deployment, get_log_path, run_service
from tests.helpers.tcp_relay import run_tcp_relay

_SITE_COUNT = 3
_FULL_MODEL_OVERRIDES = ["cap=64", "batch_size=16", "min_scored=0", "gates=false", "margin=1"]


def main(
    output_directory: Path, kilobits: float = 64, mode: PrivacyMode = PrivacyMode.FULL_MODEL
) -> None:
    """Print the round's duration and each site's traffic, including TLS, as Markdown table rows."""
    overrides = [f"privacy.mode={mode}"]
    server_overrides = ["rounds=1", *overrides]
    if mode is PrivacyMode.FULL_MODEL:
        server_overrides += _FULL_MODEL_OVERRIDES
    port = find_free_port()
    server, sites = create_deployment(output_directory, port, _SITE_COUNT, server_overrides)
    overrides.append(f"peers=[{','.join(site.fingerprint for site in sites)}]")
    with ExitStack() as stack:
        relays = [stack.enter_context(run_tcp_relay(port, kilobits * 1000 / 8)) for _ in sites]
        for site, relay in zip(sites, relays, strict=True):
            site.save_invite(replace(site.invite, address=f"https://127.0.0.1:{relay.port}"))
            stack.enter_context(run_service(site, *overrides))
        start_time = time.monotonic()
        assert stack.enter_context(run_service(server)).wait() == 0, get_log_path(server)
        print_row("From the server's start to its exit", f"{time.monotonic() - start_time:.0f} s")

    (record,) = server.rounds.list_rounds()
    title = f"The round, with {len(record.participants)} sites"
    print_row(title, f"{record.duration_seconds:.0f} s")
    for site, relay in zip(sites, relays, strict=True):
        downloaded = f"{relay.downlink.forwarded_bytes / 1000:.0f} kB down"
        print_row(
            site.invite.site, f"{downloaded}, {relay.uplink.forwarded_bytes / 1000:.0f} kB up"
        )


if __name__ == "__main__":
    typer.run(main)
