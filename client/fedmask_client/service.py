"""`fedmask client run`: the dashboard, periodic tasks, and the camera and training processes."""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NoReturn

from fedmask.common.errors import FedmaskError
from fedmask.common.installation import FULL_INSTALL_REMEDY, has_training_packages
from fedmask.common.logging import logger
from fedmask.common.periodic import PeriodicTask
from fedmask.web.dashboard import open_dashboard_listener
from fedmask.web.listeners import serve_app
from fedmask_client.cameras.manager import CameraManager
from fedmask_client.cameras.timeouts import DEFAULT_CAMERA_TIMEOUTS, CameraTimeouts
from fedmask_client.dashboard.app import create_site_dashboard
from fedmask_client.monitoring.alerts import AlertMonitor
from fedmask_client.monitoring.mqtt import publish_to_broker
from fedmask_client.monitoring.notifications import (
    RETRY_INTERVAL_SECONDS,
    check_recipients,
    retry_alerts,
)
from fedmask_client.processes.pipe import MessagePipe
from fedmask_client.processes.supervisor import SupervisedProcess, SupervisionTimeouts
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.maintenance import StoreMaintenance

_POLL_INTERVAL_SECONDS = 1
_ALERT_INTERVAL_SECONDS = 5
_DEFAULT_TRAINING_TIMEOUTS = SupervisionTimeouts()
# Cameras have priority, but a round must still meet its deadline on a fully loaded machine.
_TRAINING_NICENESS = 2


def run_site(
    directory: SiteDirectory,
    overrides: Sequence[str],
    *,
    camera_timeouts: CameraTimeouts = DEFAULT_CAMERA_TIMEOUTS,
    training_timeouts: SupervisionTimeouts = _DEFAULT_TRAINING_TIMEOUTS,
    poll_interval: float = _POLL_INTERVAL_SECONDS,
) -> NoReturn:
    """Run the site until it is interrupted, polling its processes every `poll_interval` seconds.

    Raises:
        FedmaskError: Training stopped on an error that the user must fix, and no camera is active.
    """
    config = directory.load_config(overrides)
    check_recipients(config)
    directory.prepare_state_directory()
    maintenance = StoreMaintenance(directory, config.retention)
    maintenance.prepare_store()
    with ExitStack() as stack:
        stack.enter_context(directory.hold_run_lock())
        directory.activity.set_description("starting")
        directory.run_privacy.set_settings(config.privacy.mode, config.privacy.budget)

        cameras = CameraManager(directory, collect=config.collect, timeouts=camera_timeouts)
        training = None
        if has_training_packages():
            training = _TrainingSupervisor(directory, overrides, training_timeouts)
            stack.callback(training.process.stop)
        else:
            _report_training_unavailable(directory)
        stack.callback(cameras.stop)

        listener = stack.enter_context(open_dashboard_listener(directory, config.dashboard_port))
        stack.enter_context(serve_app(create_site_dashboard(directory, cameras), listener))
        logger.info("Running. `fedmask client status` prints the dashboard's link.")

        stack.enter_context(maintenance.run_in_background())
        alert_task = PeriodicTask(AlertMonitor(directory, config).send_alerts)
        stack.enter_context(alert_task.run_in_background(_ALERT_INTERVAL_SECONDS))
        retry_task = PeriodicTask(partial(retry_alerts, directory, config))
        stack.enter_context(retry_task.run_in_background(RETRY_INTERVAL_SECONDS))
        stack.enter_context(publish_to_broker(directory, config))
        _supervise_processes(cameras, training, poll_interval)


class _TrainingSupervisor:
    """Supervises the training process, and restarts it when the invite or the key changes."""

    def __init__(
        self, directory: SiteDirectory, overrides: Sequence[str], timeouts: SupervisionTimeouts
    ) -> None:
        target = partial(_run_training_process, site_path=directory.path, overrides=list(overrides))
        self.process = SupervisedProcess(target, timeouts)
        self._directory = directory
        self._credentials = self._read_credentials()
        self._reported_message: str | None = None

    def poll_training(self) -> None:
        credentials = self._read_credentials()
        if credentials != self._credentials:
            self._credentials = credentials
            self.process.stop()
        self.process.poll_and_restart()
        self._report_new_failure()

    def _report_new_failure(self) -> None:
        failure = self.process.failure
        message = f"Training stopped: {failure.message}" if failure else None
        if message == self._reported_message:
            return
        self._reported_message = message
        if message:
            logger.warning("%s", message)
            self._directory.activity.set_description(message)

    def _read_credentials(self) -> list[bytes | None]:
        paths = [self._directory.invite_path, self._directory.identity.key_path]
        return [path.read_bytes() if path.exists() else None for path in paths]


def _report_training_unavailable(directory: SiteDirectory) -> None:
    description = "Watching cameras only: this installation neither trains nor receives models"
    directory.activity.set_description(description)
    log = logger.warning if directory.has_invite() else logger.info
    log("%s; for those, %s", description, FULL_INSTALL_REMEDY)


def _supervise_processes(
    cameras: CameraManager, training: _TrainingSupervisor | None, poll_interval: float
) -> NoReturn:
    tasks = [PeriodicTask(cameras.poll_cameras)]
    if training:
        tasks.append(PeriodicTask(training.poll_training))
    while True:
        for task in tasks:
            task.run_once()
        failure = training.process.failure if training else None
        if failure and failure.is_user_error and not cameras.has_cameras:
            raise FedmaskError(failure.message)
        time.sleep(poll_interval)


def _run_training_process(pipe: MessagePipe, *, site_path: Path, overrides: Sequence[str]) -> None:
    os.nice(_TRAINING_NICENESS)
    from fedmask_client.federation.worker import run_training_worker  # noqa: PLC0415 - loads torch

    pipe.send("started")  # Any message clears the failure of the previous process.
    run_training_worker(site_path, overrides)
