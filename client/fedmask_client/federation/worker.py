"""The site's training process: it replies to the server, and selects the cameras' model."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import httpx
import torch

from fedmask.common.errors import FedmaskError
from fedmask.common.periodic import PeriodicTask
from fedmask.common.retry import ExponentialBackoff, retry_with_backoff
from fedmask.flower.grids import create_context
from fedmask.flower.node import connect_node
from fedmask.models.devices import resolve_device
from fedmask_client.config import SiteConfig
from fedmask_client.federation.app import create_client_app
from fedmask_client.federation.chunk_cache import create_chunk_cache
from fedmask_client.federation.client import Client
from fedmask_client.federation.connection_errors import (
    ConnectionFailure,
    classify_connection_error,
    describe_connection_error,
)
from fedmask_client.federation.enroller import Enroller
from fedmask_client.federation.hooks import SiteHooks
from fedmask_client.federation.selection_thread import POLL_INTERVAL_SECONDS, SelectionThread
from fedmask_client.federation.server_client import create_server_client
from fedmask_client.federation.site_client import create_site_client
from fedmask_client.models.local_trainer import LocalTrainer
from fedmask_client.models.selector import ModelSelector
from fedmask_client.storage.directory import SiteDirectory

_INITIAL_RETRY_SECONDS = 0.25
_MAX_RETRY_SECONDS = 4


def run_training_worker(path: Path, overrides: Sequence[str], seed: int | None = None) -> NoReturn:
    """Run the training process of the site directory `path`, standalone or federated.

    Only tests pass a `seed`: whoever knows it can reproduce the site's random choices.
    """
    directory = SiteDirectory(path)
    # The invite is checked first, because `join` stores its settings, such as a budget, before it.
    has_invite = directory.has_invite()
    config = directory.load_config(overrides)
    _limit_threads(directory, config)

    hooks = SiteHooks(directory, config)
    trainer = LocalTrainer(resolve_device(config.device))
    selector = ModelSelector(directory, config, directory.open_crop_store(), trainer)
    with directory.database.keep_open():
        if not has_invite:
            _run_standalone(hooks, selector)
        client = create_site_client(directory, config, hooks, seed=seed)
        _ServerConnection(directory, client, hooks, selector).run_forever()


def _limit_threads(directory: SiteDirectory, config: SiteConfig) -> None:
    """Apply `threads`. By default, a site with cameras leaves half of the cores to them."""
    if config.threads:
        torch.set_num_threads(config.threads)
    elif directory.cameras.list_summaries():
        torch.set_num_threads(max(torch.get_num_threads() // 2, 1))


def _run_standalone(hooks: SiteHooks, selector: ModelSelector) -> NoReturn:
    hooks.report_activity("Running standalone, until `fedmask client join`")
    selection_task = PeriodicTask(selector.update_live_model)
    while True:
        selection_task.run_once()
        time.sleep(POLL_INTERVAL_SECONDS)


class _ServerConnection:
    """Keeps the site connected to its server, and runs model selection meanwhile."""

    def __init__(
        self, directory: SiteDirectory, client: Client, hooks: SiteHooks, selector: ModelSelector
    ) -> None:
        self._directory = directory
        self._invite = directory.invite
        self._hooks = hooks
        self._enroller = Enroller(directory)
        self._selection_thread = SelectionThread(selector.update_live_model)
        self._app = create_client_app(lambda _: client)
        self._context = create_context()
        self._chunk_cache = create_chunk_cache(directory)
        self._backoff = ExponentialBackoff(
            initial_seconds=_INITIAL_RETRY_SECONDS, max_seconds=_MAX_RETRY_SECONDS
        )

    def run_forever(self) -> NoReturn:
        self._selection_thread.start()
        retry_with_backoff(
            self._connect_and_serve,
            retry_on=httpx.HTTPError,
            backoff=self._backoff,
            on_error=self._handle_connection_error,
        )

    def _connect_and_serve(self) -> NoReturn:
        self._enroll_site()
        address = self._invite.address
        with (
            create_server_client(self._directory, self._invite) as http_client,
            connect_node(http_client, self._directory.identity_key, self._chunk_cache) as node,
        ):
            self._enroller.handle_connected()
            self._hooks.report_activity(f"Connected to {address} as {self._invite.site}")
            while True:
                is_busy = node.handle_next_message(self._app, self._context)
                self._backoff.reset()
                self._selection_thread.report_connection(is_busy=is_busy)

    def _enroll_site(self) -> None:
        try:
            self._enroller.ensure_enrolled()
        except FedmaskError:
            self._selection_thread.select_now()  # A rejected site still fine-tunes locally.
            raise

    def _handle_connection_error(self, error: httpx.HTTPError) -> None:
        if classify_connection_error(error) is ConnectionFailure.NOT_ENROLLED:
            description = self._enroller.recover_enrollment()
        else:
            description = describe_connection_error(error)
        self._hooks.report_activity(f"Waiting for {self._invite.address}: {description}")
        self._selection_thread.report_connection(is_busy=False)
