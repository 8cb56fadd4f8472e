"""The time of a round at four sites: first on fast links, and then with one site at 2 kB/s.

python -m benchmarks.slow_site [BYTES_PER_SECOND]
"""

import statistics
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from fedmask_server.status import get_server_status
from fedmask_server.storage.directory import ServerDirectory
from fedmask_simulation.demo.processes import find_free_port
from tests.helpers.deployment import create_deployment, get_log_path, run_service
from tests.helpers.tcp_relay import run_tcp_relay

_SITE_COUNT = 4
_ROUNDS_PER_PHASE = 10
_DEFAULT_BYTES_PER_SECOND = 2000
_POLL_INTERVAL_SECONDS = 0.02
_ROUND_TIMEOUT_SECONDS = 600
_SERVER_OVERRIDES = ["gates=false", "margin=1", "min_scored=0"]  # Every round then publishes.
_SITE_OVERRIDES = ["privacy.steps=1000"]


class Phase(NamedTuple):
    """The seconds between the commits of consecutive rounds, and their participant counts."""

    round_seconds: list[float]
    participant_counts: list[int]

    def format_summary(self) -> str:
        """Return the mean, median and maximum time, and the participant counts."""
        seconds = self.round_seconds
        return (
            f"mean {statistics.mean(seconds):.2f} s, median {statistics.median(seconds):.2f} s, "
            f"maximum {max(seconds):.2f} s; sites in each round: {self.participant_counts}"
        )


def measure_phase(server: ServerDirectory) -> Phase:
    """Time `_ROUNDS_PER_PHASE` rounds, from the commit that has just happened."""
    commit_times = [time.monotonic()]
    for _ in range(_ROUNDS_PER_PHASE):
        _wait_for_next_round(server)
        commit_times.append(time.monotonic())
    records = server.rounds.list_rounds(_ROUNDS_PER_PHASE)
    return Phase(
        [later - earlier for earlier, later in pairwise(commit_times)],
        [len(record.participants) for record in records],
    )


def _wait_for_next_round(server: ServerDirectory) -> None:
    deadline = time.monotonic() + _ROUND_TIMEOUT_SECONDS
    round_number = server.rounds.get_last_round_number()
    while server.rounds.get_last_round_number() == round_number:
        assert time.monotonic() < deadline, get_log_path(server).read_text()
        time.sleep(_POLL_INTERVAL_SECONDS)


def main() -> None:
    """Run both phases on one deployment, and print their times and who is late."""
    bytes_per_second = float(sys.argv[1]) if len(sys.argv) > 1 else _DEFAULT_BYTES_PER_SECOND
    with TemporaryDirectory() as root, ExitStack() as stack:
        port = find_free_port()
        server, sites = create_deployment(Path(root), port, _SITE_COUNT, _SERVER_OVERRIDES)
        relay = stack.enter_context(run_tcp_relay(port))
        sites[-1].save_invite(replace(sites[-1].invite, address=f"https://127.0.0.1:{relay.port}"))
        for site in sites:
            site.settings_file.append_overrides(_SITE_OVERRIDES)
            stack.enter_context(run_service(site))
        stack.enter_context(run_service(server))
        while not (
            (record := server.rounds.get_last_round()) and len(record.participants) == _SITE_COUNT
        ):
            _wait_for_next_round(server)
        fast = measure_phase(server)
        relay.set_bandwidth(bytes_per_second)
        slow = measure_phase(server)
        late_sites = [site for site in get_server_status(server).sites if site.late_reason]
    print(f"All fast: {fast.format_summary()}")
    print(f"One at {bytes_per_second:,.0f} B/s: {slow.format_summary()}")
    print(f"Rounds take {sum(slow.round_seconds) / sum(fast.round_seconds):.2f} times as long.")
    for summary in late_sites:
        print(f"Late: {summary.name} {summary.late_reason}")


if __name__ == "__main__":
    main()
