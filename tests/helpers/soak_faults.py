"""The soak's processes and links, and the faults that are injected into them."""

import subprocess
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from fedmask.cli.main import run_cli
from tests.helpers.deployment import Deployment, get_log_path, run_service
from tests.helpers.tcp_relay import run_tcp_relay

SERVER = "server"

_OUTAGE_SECONDS = 3
_SLOW_BYTES_PER_SECOND = 2000


class FaultKind(Enum):
    """An outage affects all links, and each other fault one process or one site's link."""

    SERVER_KILL = auto()
    SITE_KILL = auto()
    OUTAGE = auto()
    SLOWDOWN = auto()
    KEY_ROTATION = auto()


class Fault(NamedTuple):
    """A fault, and the site that it applies to if its kind applies to one."""

    kind: FaultKind
    site_name: str


class FaultInjector:
    """Runs a deployment until `stack` closes, with a relay between each site and the server.

    Args:
        bandwidths: The permanent limit of a link in bytes per second, by site name.
        slowdown_seconds: How long a slowdown lasts.

    Attributes:
        fault_counts: The number of injected faults of each kind.
    """

    def __init__(
        self,
        deployment: Deployment,
        stack: ExitStack,
        *,
        bandwidths: Mapping[str, float],
        slowdown_seconds: float,
    ) -> None:
        self.fault_counts: Counter[FaultKind] = Counter()
        self._stack = stack
        self._bandwidths = bandwidths
        self._slowdown_seconds = slowdown_seconds
        self._slowdown_end_times: dict[str, float] = {}
        self._server = deployment.server
        self._sites = {site.path.name: site for site in deployment.sites}
        self._relays = {
            name: stack.enter_context(
                run_tcp_relay(self._server.address.port, bandwidths.get(name))
            )
            for name in self._sites
        }
        for name, site in self._sites.items():
            address = f"https://127.0.0.1:{self._relays[name].port}"
            site.save_invite(replace(site.invite, address=address))
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        for name in (SERVER, *self._sites):
            self.start_process(name)

    def inject_fault(self, fault: Fault) -> None:
        """Inject `fault`. A killed process is restarted at once, as by a service manager."""
        self.fault_counts[fault.kind] += 1
        match fault.kind:
            case FaultKind.SERVER_KILL | FaultKind.SITE_KILL:
                name = SERVER if fault.kind is FaultKind.SERVER_KILL else fault.site_name
                self.kill_process(name)
                self.start_process(name)
            case FaultKind.OUTAGE:
                for relay in self._relays.values():
                    relay.start_outage(_OUTAGE_SECONDS)
            case FaultKind.SLOWDOWN:
                self._relays[fault.site_name].set_bandwidth(_SLOW_BYTES_PER_SECOND)
                end_time = time.monotonic() + self._slowdown_seconds
                self._slowdown_end_times[fault.site_name] = end_time
            case FaultKind.KEY_ROTATION:
                self.run_command("client", "rotate-key", self._sites[fault.site_name].path)

    def poll_deployment(self) -> None:
        """End the slowdowns that are due, and assert that no process has exited by itself."""
        for name, end_time in list(self._slowdown_end_times.items()):
            if time.monotonic() >= end_time:
                self._relays[name].set_bandwidth(self._bandwidths.get(name))
                del self._slowdown_end_times[name]
        for name, process in self._processes.items():
            assert process.poll() is None, f"{name} exited with {process.returncode}"

    def start_process(self, name: str) -> None:
        """Start `SERVER` or a site."""
        directory = self._server if name == SERVER else self._sites[name]
        self._processes[name] = self._stack.enter_context(run_service(directory))

    def kill_process(self, name: str) -> None:
        """Send SIGKILL to `SERVER` or a site, and wait for its exit."""
        process = self._processes.pop(name)
        process.kill()
        process.wait()

    def run_command(self, *arguments: object) -> None:
        """Run `fedmask ARGUMENTS` in this process, and append its output to `commands.log`."""
        log_path = get_log_path(self._server).with_stem("commands")
        with log_path.open("a") as log_file, redirect_stdout(log_file), redirect_stderr(log_file):
            exit_code = run_cli([str(argument) for argument in arguments])
        assert exit_code == 0, log_path.read_text()
