"""A deployed federation under random faults and a restore of its server, which must lose nothing.

Between the backup and the restore, one site is revoked and another rotates its key. The restored
server must learn both from the sites. Its operator only confirms the roster.
"""

import random
import shutil
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field

from fedmask.federation.fleet import MAX_PENDING_DAYS, list_releasable_days
from fedmask_server.fleet.report import get_fleet_report
from fedmask_server.status import get_server_status
from fedmask_simulation.demo.processes import find_free_port
from tests.helpers.deployment import Deployment, create_deployment
from tests.helpers.fleet_rates import add_counts
from tests.helpers.soak_faults import SERVER, Fault, FaultInjector, FaultKind
from tests.helpers.soak_history import HistoryChecker

_STEPS_PER_ROUND = 2
_IMAGES_PER_SITE = 5
_KEPT_VERSION_COUNT = 3
_SERVER_OVERRIDES = [
    *("model.width=8", "model.size=32", f"steps={_STEPS_PER_ROUND}"),
    *("gates=false", "margin=1", "min_scored=0"),  # Every round then publishes new weights.
    *(f"keep_versions={_KEPT_VERSION_COUNT}", "keep_months=0"),
]
_BUDGET_FACTOR = 4  # A site also pays for the steps of an interrupted round.
_POLL_INTERVAL_SECONDS = 0.1

# The (no_mask, mask, incorrect) counts of the fleet group's members. Their mean mask rate is 0.7.
_FLEET_COUNTS = [(1000, 9000, 0), (600, 1400, 0), (2000, 2500, 500)]
_FLEET_MASK_RATE = 0.7
_FLEET_RATE_TOLERANCE = 0.01  # over 10 standard deviations of the noise
_FLEET_DAY_COUNT = 3


@dataclass(frozen=True, kw_only=True)
class SoakConfig:
    """The size of a soak.

    Attributes:
        round_count: The minimum number of rounds. The server is then paused.
        site_count: At least 4. The first 3 share their mask rates, and the last is revoked.
        fault_counts: The number of random faults of each kind.
        slowdown_seconds: How long a slowdown limits a site's link to 2 kB/s.
        bandwidths: The permanent limit of a link in bytes per second, by site name (`site-N`).
        timeout_seconds: The longest wait for one round, or for the effect of a command.
    """

    round_count: int
    site_count: int
    fault_counts: Mapping[FaultKind, int]
    slowdown_seconds: float
    bandwidths: Mapping[str, float] = field(default_factory=dict)
    timeout_seconds: float = 180
    seed: int = 0


@dataclass(frozen=True, kw_only=True)
class SoakReport:
    """The faults that were injected, and the rounds that the federation completed.

    Attributes:
        backup_round: The last round in the backup.
        recovered_round: The round whose model the restored server recovered from a site.
        partial_round_count: The rounds that lacked a site other than the revoked one.
    """

    round_count: Annotated[int, Field(serialization_alias="rounds")]
    server_kill_count: Annotated[int, Field(serialization_alias="server_kills")]
    site_kill_count: Annotated[int, Field(serialization_alias="site_kills")]
    outage_count: Annotated[int, Field(serialization_alias="link_cuts")]
    slowdown_count: Annotated[int, Field(serialization_alias="slowdowns")]
    key_rotation_count: Annotated[int, Field(serialization_alias="key_rotations")]
    backup_round: int
    recovered_round: int
    partial_round_count: Annotated[int, Field(serialization_alias="rounds_short_of_sites")]
    duration_seconds: Annotated[int, Field(serialization_alias="seconds")]


class _ScheduledFault(NamedTuple):
    """A fault that is injected `round_fraction` of a round after round `after_round` has ended."""

    after_round: int
    round_fraction: float
    fault: Fault


class _Soak:
    """The steps of a soak. All of their waits check the history."""

    def __init__(self, root: Path, config: SoakConfig, stack: ExitStack) -> None:
        self._start_time = time.monotonic()
        self._root = root
        self._config = config
        deployment = _create_soak_deployment(root, config)
        self._server, sites = deployment
        self._members = sites[: len(_FLEET_COUNTS)]
        *self._remaining_names, self._revoked_name = [site.path.name for site in sites]
        # The last member opts in at the restore, so that the fleet sum is not lost with it.
        fingerprints = ",".join(site.fingerprint for site in self._members)
        self._fleet_override = f"fleet.group=[{fingerprints}]"
        self._fleet_days = list_releasable_days(time.time())[-_FLEET_DAY_COUNT:]
        for site, label_counts in zip(self._members, _FLEET_COUNTS, strict=True):
            for day in self._fleet_days:
                add_counts(site, day, label_counts)
        for site in self._members[:-1]:
            site.settings_file.append_overrides([self._fleet_override])
        self._pending_faults = deque(_sample_faults(config, self._remaining_names))
        self._checker = HistoryChecker(deployment)
        self._injector = FaultInjector(
            deployment,
            stack,
            bandwidths=config.bandwidths,
            slowdown_seconds=config.slowdown_seconds,
        )

    def run_steps(self) -> SoakReport:
        round_count = self._config.round_count
        self._run_rounds(until=round_count // 4)
        self._run_archive_command("backup", self._server.path, "--out", self._root / "backup")
        self._run_rounds(until=round_count * 2 // 5)
        self._revoke_site()
        self._run_rounds(until=round_count // 2)
        backup_round, recovered_round = self._restore_server()
        self._check_fleet_sum()
        self._run_rounds(until=round_count)
        self._pause_rounds()
        self._checker.check_final_state(max_version_count=_KEPT_VERSION_COUNT + 1)
        records = self._checker.records
        fault_counts = self._injector.fault_counts
        return SoakReport(
            round_count=len(records),
            server_kill_count=fault_counts[FaultKind.SERVER_KILL],
            site_kill_count=fault_counts[FaultKind.SITE_KILL],
            outage_count=fault_counts[FaultKind.OUTAGE],
            slowdown_count=fault_counts[FaultKind.SLOWDOWN],
            key_rotation_count=fault_counts[FaultKind.KEY_ROTATION],
            backup_round=backup_round,
            recovered_round=recovered_round,
            partial_round_count=sum(
                not set(self._remaining_names) <= set(record.participants) for record in records
            ),
            duration_seconds=round(time.monotonic() - self._start_time),
        )

    def _run_rounds(self, *, until: int) -> None:
        """Inject the faults before round `until`, and wait for it and for at least one round."""
        while self._pending_faults and self._pending_faults[0].after_round < until:
            after_round, round_fraction, fault = self._pending_faults.popleft()
            self._wait_for_round(after_round)
            round_seconds = min(record.duration_seconds for record in self._checker.records)
            time.sleep(round_fraction * round_seconds)
            self._injector.inject_fault(fault)
        self._wait_for_round(max(until, self._server.rounds.get_last_round_number() + 1))

    def _revoke_site(self) -> None:
        server = self._server
        name = self._revoked_name
        self._injector.run_command("server", "revoke", server.path, name)

        def is_disconnected() -> bool:
            return name not in [site.name for site in server.sites.list_sites() if site.is_online]

        self._wait_until(is_disconnected, f"{name} to be disconnected")
        self._checker.record_revocation(name)

    def _restore_server(self) -> tuple[int, int]:
        """Rotate a key, and restore the backup. Return its last round, and the recovered one."""
        server = self._server
        checker = self._checker
        self._members[-1].settings_file.append_overrides([self._fleet_override])
        self._injector.inject_fault(Fault(FaultKind.KEY_ROTATION, self._members[-1].path.name))
        self._injector.kill_process(SERVER)
        checker.check_progress()
        shutil.rmtree(server.path)
        self._run_archive_command("restore", self._root / "backup", server.path)
        backup_round = server.rounds.get_last_round_number()
        assert self._revoked_name in server.sites.get_public_keys()
        self._injector.start_process(SERVER)

        def is_recovered() -> bool:
            status = get_server_status(server)
            assert status.restore_hold is not None, "rounds do not wait for a confirmation"
            return (
                [site.name for site in status.sites if site.online] == self._remaining_names
                and status.revoked == [self._revoked_name]
                and status.model_version >= max(checker.site_versions.values())
                and "roster to be confirmed" in status.activity
            )

        self._wait_until(is_recovered, "the sites to restore the history", is_recovering=True)
        checker.record_restore(backup_round)
        recovered_round = server.rounds.get_head().version
        self._injector.run_command("server", "resume", server.path)
        return backup_round, recovered_round

    def _check_fleet_sum(self) -> None:
        """Wait for the sum without faults, since one in its last stage loses its days by design."""
        self._wait_until(
            lambda: bool(get_fleet_report(self._server, MAX_PENDING_DAYS).days), "the fleet sum"
        )
        days = {item.day: item for item in get_fleet_report(self._server, MAX_PENDING_DAYS).days}
        for day in self._fleet_days:
            assert days[day].site_count == len(self._members)
            assert abs(days[day].mask_rate - _FLEET_MASK_RATE) < _FLEET_RATE_TOLERANCE, days[day]

    def _pause_rounds(self) -> None:
        """Pause the server, and wait until the remaining sites have the last model."""
        server = self._server
        checker = self._checker
        self._injector.run_command("server", "pause", server.path)
        self._wait_until(lambda: "paused" in server.activity.get_description(), "the pause")
        self._wait_until(
            lambda: all(
                checker.site_versions[name] == len(checker.records)
                for name in self._remaining_names
            ),
            "the sites to get the last model",
        )

    def _wait_for_round(self, round_number: int) -> None:
        for number in range(len(self._checker.records) + 1, round_number + 1):
            self._wait_until(partial(self._checker.has_round, number), f"round {number}")

    def _wait_until(
        self, condition: Callable[[], bool], description: str, *, is_recovering: bool = False
    ) -> None:
        deadline = time.monotonic() + self._config.timeout_seconds
        while True:
            self._injector.poll_deployment()
            if is_recovering:
                self._checker.check_site_models()
            else:
                self._checker.check_progress()
            if condition():
                return
            assert time.monotonic() < deadline, (
                f"timed out waiting for {description}: {get_server_status(self._server)}"
            )
            time.sleep(_POLL_INTERVAL_SECONDS)

    def _run_archive_command(self, *arguments: object) -> None:
        passphrase_path = self._root / "passphrase"
        passphrase_path.write_text("a passphrase for the soak")
        self._injector.run_command("server", *arguments, "--passphrase-file", passphrase_path)


def run_soak(root: Path, config: SoakConfig) -> SoakReport:
    """Run a federation in `root`, with each fault at a random time in a random round.

    Raises:
        AssertionError: A process failed, the federation stalled, or something was lost.
    """
    with ExitStack() as stack:
        report = _Soak(root, config, stack).run_steps()
    for log_path in root.glob("*.log"):
        assert "Traceback" not in log_path.read_text(), log_path
    return report


def _create_soak_deployment(root: Path, config: SoakConfig) -> Deployment:
    deployment = create_deployment(
        root,
        find_free_port(),
        config.site_count,
        _SERVER_OVERRIDES,
        images_per_site=_IMAGES_PER_SITE,
    )
    budget_steps = _BUDGET_FACTOR * _STEPS_PER_ROUND * config.round_count
    for site in deployment.sites:
        site.settings_file.append_overrides([f"privacy.steps={budget_steps}", "min_labels=1"])
    return deployment


def _sample_faults(config: SoakConfig, site_names: Sequence[str]) -> list[_ScheduledFault]:
    """Return faults in time order. They end early enough to be injected before the last round."""
    rng = random.Random(config.seed)
    faults = [
        _ScheduledFault(
            rng.randrange(1, config.round_count - 2),
            rng.random(),
            Fault(kind, rng.choice(site_names)),
        )
        for kind, count in config.fault_counts.items()
        for _ in range(count)
    ]
    return sorted(faults, key=lambda item: (item.after_round, item.round_fraction))
