"""`fedmask server run`: the listeners, the maintenance thread and the ServerApp."""

import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from fedmask import __version__
from fedmask.common.logging import logger
from fedmask.common.periodic import PeriodicTask
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.flower.grids import create_context
from fedmask.flower.superlink import SuperLink
from fedmask.flower.transport import GridTransport
from fedmask.web.dashboard import open_dashboard_listener
from fedmask.web.listeners import open_listener, resolve_loopback_address, serve_app
from fedmask_server.config import ADAPTER_NEEDS_TRAINED_MODEL, ServerConfig
from fedmask_server.dashboard.app import create_dashboard
from fedmask_server.enrollment.gateway import Gateway
from fedmask_server.enrollment.invites import record_expired_invites
from fedmask_server.federation.aggregation import SecureAggregator
from fedmask_server.federation.app import create_server_app
from fedmask_server.federation.history_guard import HistoryGuard
from fedmask_server.federation.initialization import is_trained
from fedmask_server.federation.pace import PaceConfig, Pacer
from fedmask_server.federation.sampling import AllClientsSampler
from fedmask_server.federation.strategy import ServerStrategy
from fedmask_server.fleet.collector import collect_fleet_sums
from fedmask_server.history_sync import run_history_sync
from fedmask_server.monitor import ActivityMonitor
from fedmask_server.storage.audit_log import AuditEventKind
from fedmask_server.storage.directory import ServerDirectory
from fedmask_server.storage.reference_store import ReferenceStore
from fedmask_server.storage.state_store import DirectoryStateStore
from fedmask_server.training_gate import TrainingGate

_MAINTENANCE_INTERVAL_SECONDS = 0.5
_RECONNECT_POLL_INTERVAL_SECONDS = 0.1


def run_server(
    directory: ServerDirectory, config: ServerConfig, *, reconnect_timeout: float = 6
) -> None:
    """Serve the sites and run rounds, until `config.rounds` or the budgets end, or forever.

    Args:
        directory: The server's state.
        config: The server's settings.
        reconnect_timeout: The seconds that the first round waits for all enrolled sites. It must
            exceed a site's longest delay between two connection attempts.
    """
    aggregator = SecureAggregator(config.min_sites)
    # An invalid strategy must fail before any side effect.
    ServerStrategy(config.strategy, aggregator.mode)
    with directory.hold_run_lock(), serve(directory, config) as superlink, ExitStack() as stack:
        logger.info(
            "Serving at %s. `fedmask server status` prints the dashboard's link.",
            directory.address.url,
        )
        reconnect_deadline = time.monotonic() + reconnect_timeout
        store = DirectoryStateStore(directory, config)
        if config.privacy.mode is PrivacyMode.DP_ADAPTER and not is_trained(store.load().candidate):
            logger.warning("The model is untrained, and %s; %s", *ADAPTER_NEEDS_TRAINED_MODEL)
        transport = GridTransport(superlink)
        history_guard = stack.enter_context(run_history_sync(directory, transport))
        _wait_for_enrolled_sites(directory, transport, history_guard, reconnect_deadline)
        stack.enter_context(
            collect_fleet_sums(directory, transport, history_guard, config.stage_timeout)
        )
        app = create_server_app(
            config,
            aggregator=aggregator,
            store=store,
            sampler=AllClientsSampler(),
            monitor=ActivityMonitor(directory),
            starting_weights=store.starting_weights,
            load_reference_sets=ReferenceStore(directory).load_sets,
            list_enrolled_names=directory.sites.get_public_keys,
            pacer=Pacer(PaceConfig.from_settings(config)),
            history_guard=history_guard,
            get_pause_reason=TrainingGate(directory, config).get_pause_reason,
        )
        app(superlink, create_context())


@contextmanager
def serve(
    directory: ServerDirectory,
    config: ServerConfig,
    *,
    renewal_interval: float = 86_400,
) -> Iterator[SuperLink]:
    """Serve the public port and the dashboard during the block, without running rounds.

    The TLS certificate is renewed every `renewal_interval` seconds.
    """
    superlink = SuperLink()
    superlink.sync_clients(directory.sites.get_public_keys)
    # If the server's name is a loopback address, no other interface needs to be exposed.
    host = config.listen_host or resolve_loopback_address(directory.address.host)
    port = config.listen_port or directory.address.port
    with ExitStack() as stack:
        public_listener = stack.enter_context(open_listener(host, port))
        dashboard_listener = stack.enter_context(
            open_dashboard_listener(directory, config.dashboard_port)
        )
        _record_start(directory)
        stack.enter_context(serve_app(create_dashboard(directory, config), dashboard_listener))
        gateway = Gateway(directory, superlink)
        tls_context = stack.enter_context(
            serve_app(gateway, public_listener, directory.renew_tls_credentials())
        )
        assert tls_context is not None
        maintenance = _MaintenanceThread(directory, superlink, tls_context, renewal_interval)
        maintenance.start()
        stack.callback(maintenance.stop)
        stack.callback(superlink.close)
        yield superlink


class _MaintenanceThread(threading.Thread):
    """Applies revocations, records online sites and expired invites, and renews the certificate."""

    def __init__(
        self,
        directory: ServerDirectory,
        superlink: SuperLink,
        tls_context: ssl.SSLContext,
        renewal_interval: float,
    ) -> None:
        super().__init__(name="maintenance", daemon=True)
        self._directory = directory
        self._superlink = superlink
        self._tls_context = tls_context
        self._renewal_interval = renewal_interval
        self._online_names: list[str] = []
        # Certificates expire by the wall clock, which also advances during a suspend.
        self._renewed_at = time.time()
        self._stop_requested = threading.Event()

    def run(self) -> None:
        task = PeriodicTask(self._run_maintenance)
        while not self._stop_requested.wait(_MAINTENANCE_INTERVAL_SECONDS):
            task.run_once()

    def stop(self) -> None:
        self._stop_requested.set()
        self.join()

    def _run_maintenance(self) -> None:
        self._superlink.sync_clients(self._directory.sites.get_public_keys)
        self._renew_certificate_if_due()
        self._record_online_sites()
        record_expired_invites(self._directory)

    def _record_online_sites(self) -> None:
        online_names = self._superlink.list_online_names()
        if online_names != self._online_names:
            self._directory.sites.set_online(online_names)
            self._online_names = online_names

    def _renew_certificate_if_due(self) -> None:
        if abs(time.time() - self._renewed_at) > self._renewal_interval:
            self._renewed_at = time.time()
            self._tls_context.load_cert_chain(self._directory.renew_tls_credentials())


def _record_start(directory: ServerDirectory) -> None:
    with directory.database.open_transaction():
        directory.sites.set_online([])
        directory.activity.set_description("starting")
        directory.audit_log.add_event(AuditEventKind.START, f"fedmask {__version__}")


def _wait_for_enrolled_sites(
    directory: ServerDirectory, transport: GridTransport, guard: HistoryGuard, deadline: float
) -> None:
    """Wait until all enrolled sites have reconnected, so that the first round includes them."""
    while time.monotonic() < deadline:
        verified_clients = guard.select_verified(transport.list_online_clients())
        if len(verified_clients) >= len(directory.sites.get_public_keys()):
            return
        time.sleep(_RECONNECT_POLL_INTERVAL_SECONDS)
