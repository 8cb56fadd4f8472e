"""Deploying a server and its sites as child processes, and following their rounds."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from subprocess import Popen
from typing import NamedTuple

import numpy as np

from fedmask.common.errors import FedmaskError
from fedmask.common.filesystem import read_text
from fedmask.common.logging import logger
from fedmask.data.face_crops import FaceCrops
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.models.serialization import ModelFile
from fedmask_client.status import get_site_status
from fedmask_client.storage.crops import LabeledImage
from fedmask_client.storage.directory import SiteDirectory
from fedmask_server.enrollment.invites import create_invite
from fedmask_server.federation.monitor import WaitCause
from fedmask_server.federation.round_record import RoundRecord
from fedmask_server.storage.directory import ServerDirectory
from fedmask_server.storage.model_registry import ModelRegistry
from fedmask_simulation.demo.config import DemoConfig, build_server_overrides, build_site_overrides
from fedmask_simulation.demo.processes import find_free_port, redirect_state_home, run_child

_POLL_INTERVAL_SECONDS = 0.2
_FAILURE_CAUSES = {WaitCause.ATTEMPT_FAILED, WaitCause.CHARGED_ATTEMPT_FAILED}


class DemoFailedError(FedmaskError):
    """A process of the demo exited with an error, or an attempt at a round failed."""


class ChildProcess(NamedTuple):
    """A running server or site. The stem of `log_path` is its name."""

    process: Popen[bytes]
    log_path: Path


@dataclass(frozen=True, kw_only=True)
class DeploymentResult:
    """What a deployment's directories hold at its end.

    Attributes:
        models: The published models by version, which is their round's number. 0 is the start.
        epsilon_by_site: What each site has spent at `delta`. All are None in `full_model` mode.
    """

    rounds: list[RoundRecord]
    models: dict[int, ModelFile]
    epsilon_by_site: dict[str, float | None]
    delta: float | None


def run_deployment(
    site_faces: Sequence[FaceCrops], config: DemoConfig, *, state_root: Path, log_directory: Path
) -> DeploymentResult:
    """Create a server and a site for each of `site_faces`, and run all rounds.

    Args:
        state_root: Where their directories, the sites' keys and their ledgers are created.
        log_directory: Where each process's log is written.
    """
    server = ServerDirectory.create(
        state_root / "server", "127.0.0.1", find_free_port(), build_server_overrides(config)
    )
    with redirect_state_home(state_root / "state"), ExitStack() as stack:

        def start_process(role: str, directory: Path) -> ChildProcess:
            log_path = log_directory / f"{directory.name}.log"
            log_path.unlink(missing_ok=True)
            process = stack.enter_context(run_child(log_path, role, "run", directory))
            return ChildProcess(process, log_path)

        sites = [
            _create_site(state_root / f"site-{number}", server, faces, config)
            for number, faces in enumerate(site_faces, 1)
        ]
        # This is also the approval of the roster, which full_model mode requires.
        peers = ",".join(site.fingerprint for site in sites)
        for site in sites:
            site.settings_file.append_overrides([f"peers=[{peers}]"])
        site_processes = [start_process("client", site.path) for site in sites]
        server_process = start_process("server", server.path)
        logger.info("A server and %d sites are starting at %s", len(sites), server.address.url)
        follow_rounds(server, server_process, site_processes)
        return _read_result(server, sites)


def follow_rounds(
    server: ServerDirectory, server_process: ChildProcess, site_processes: Sequence[ChildProcess]
) -> None:
    """Log each completed round, until the server exits successfully.

    Raises:
        DemoFailedError: A process or an attempt failed. The server would retry indefinitely.
    """
    logged_round_count = 0
    while True:
        # Polled before the rounds are read, so that the last round is not missed.
        has_finished = server_process.process.poll() == 0
        records = server.rounds.list_rounds()
        for record in records[logged_round_count:]:
            logger.info("Round %d: %s", record.round_number, record.format_summary())
        logged_round_count = len(records)
        if has_finished:
            return
        for child in [*site_processes, server_process]:
            _check_process(child)
        wait_reason = server.activity.get_wait_reason()
        if wait_reason and wait_reason.cause in _FAILURE_CAUSES:
            raise DemoFailedError(wait_reason.detail)
        time.sleep(_POLL_INTERVAL_SECONDS)


def store_faces(site: SiteDirectory, faces: FaceCrops) -> None:
    """Store each group of `faces` as one labeled image."""
    store = site.open_crop_store()
    groups = [faces[faces.group == group] for group in np.unique(faces.group)]
    store.add_images(
        LabeledImage(store.compute_digest(group.crops), group.crops, group.label)
        for group in groups
    )


def _create_site(
    path: Path, server: ServerDirectory, faces: FaceCrops, config: DemoConfig
) -> SiteDirectory:
    """Create a site that is invited to `server`, and store `faces` there."""
    invite = create_invite(server, path.name, config.invite_hours, path.with_suffix(".invite"))
    site = SiteDirectory.create(path, invite, build_site_overrides(config))
    store_faces(site, faces)
    logger.info(
        "%s has %d labeled faces in %d infrared images", path.name, len(faces), faces.count_groups()
    )
    return site


def _read_result(server: ServerDirectory, sites: Sequence[SiteDirectory]) -> DeploymentResult:
    registry = ModelRegistry(server)
    privacy = sites[0].load_config().privacy
    return DeploymentResult(
        rounds=server.rounds.list_rounds(),
        models={version: registry.load_version(version) for version in registry.list_versions()},
        epsilon_by_site={site.path.name: get_site_status(site).privacy.epsilon for site in sites},
        delta=privacy.delta if privacy.mode is PrivacyMode.DP_ADAPTER else None,
    )


def _check_process(child: ChildProcess) -> None:
    if child.process.poll() not in (None, 0):
        last_line = read_text(child.log_path).strip().rpartition("\n")[2]
        raise DemoFailedError(
            f"{child.log_path.stem} stopped ({last_line})", f"see {child.log_path}"
        )
