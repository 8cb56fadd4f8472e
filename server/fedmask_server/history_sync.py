"""Exchanging checkpoints with the sites, on a thread beside the round loop."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import override

from fedmask.common.periodic import PeriodicTask
from fedmask.federation.checkpoint import MAX_RECOVERABLE_VERSIONS, Checkpoint
from fedmask.federation.errors import RequestRejectedError
from fedmask.federation.messages import ProtocolMessage, StoredHistory, SyncHistory, parse_state
from fedmask.flower.transport import GridTransport, OnlineClient
from fedmask_server.federation.history_guard import HistoryGuard
from fedmask_server.storage.checkpoints import CheckpointIssuer
from fedmask_server.storage.directory import ServerDirectory
from fedmask_server.storage.history import VersionDigest
from fedmask_server.storage.history_merge import HistoryMerger
from fedmask_server.storage.model_registry import ModelRegistry

_SYNC_INTERVAL_SECONDS = 0.2
_MAX_PARALLEL_RECOVERIES = 3


@dataclass
class _Connection:
    """The progress with one site since it connected. It has at most one request outstanding."""

    client: OnlineClient
    is_verified: bool = False
    sent_sequence: int = 0
    requested_version: VersionDigest | None = None
    request_id: str | None = None
    is_recovering: bool = False


class HistorySynchronizer(HistoryGuard):
    """Checks each site's checkpoint when it connects, and then keeps that checkpoint current.

    A site gets no newer checkpoint before its own has been checked, which would erase the evidence
    of a restore. Sites are also asked for the published versions that the server has lost.

    Args:
        directory: The server's state, in which the starting model has been stored.
        transport: The connection to the sites.
        recovery_timeout: The seconds that rounds wait at most for a lost version.
    """

    def __init__(
        self, directory: ServerDirectory, transport: GridTransport, *, recovery_timeout: float = 600
    ) -> None:
        self._directory = directory
        self._transport = transport
        self._recovery_timeout = recovery_timeout
        self._issuer = CheckpointIssuer(directory)
        self._merger = HistoryMerger(directory, self._issuer)
        self._connections: dict[str, _Connection] = {}
        self._recovery_deadlines: dict[VersionDigest, float] = {}
        self._lock = threading.Lock()
        self._cached_event_id: int | None = None
        self._cached_checkpoint = self._issuer.update_checkpoint()
        self._cached_missing: list[VersionDigest] = []

    @override
    def select_verified(self, clients: Mapping[str, OnlineClient]) -> dict[str, OnlineClient]:
        connections = self._connections
        return {
            name: client
            for name, client in clients.items()
            if (connection := connections.get(name))
            and connection.is_verified
            and _is_same_connection(connection.client, client)
        }

    @override
    def get_hold_reason(self) -> str | None:
        with self._directory.database.open_snapshot():
            hold = self._directory.history.get_hold()
            missing = self._directory.history.list_missing_versions()
        if hold:
            return (
                f"waiting for the roster to be confirmed, because {hold.detail}; check the sites "
                "in `fedmask server status`, revoke any that must not be there, and run "
                "`fedmask server resume`"
            )
        if missing and self._is_recovery_pending(missing[-1]):
            return f"asking the sites for version {missing[-1].version}, which the server has lost"
        return None

    @override
    def get_checkpoint(self) -> Checkpoint:
        with self._lock:
            event_id = self._directory.audit_log.get_last_event_id()
            if event_id != self._cached_event_id:
                self._cached_checkpoint = self._issuer.update_checkpoint()
                self._cached_missing = self._directory.history.list_missing_versions()
                self._cached_event_id = event_id
            return self._cached_checkpoint

    def synchronize_sites(self) -> None:
        """Handle the replies that have arrived, and send the requests that are due."""
        self._update_connections()
        pending = {
            item.request_id: name for name, item in self._connections.items() if item.request_id
        }
        for request_id, reply in self._transport.collect_replies(pending):
            self._handle_reply(pending[request_id], reply)
        self._send_requests()

    def _update_connections(self) -> None:
        previous = dict(self._connections)
        connections = {}
        for name, client in self._transport.list_online_clients().items():
            is_known = name in previous and _is_same_connection(previous[name].client, client)
            connections[name] = previous.pop(name) if is_known else _Connection(client)
        self._connections = connections  # The round loop reads it, so it is never resized.
        if stale_ids := [item.request_id for item in previous.values() if item.request_id]:
            self._transport.withdraw_requests(stale_ids)

    def _handle_reply(
        self, name: str, reply: ProtocolMessage | RequestRejectedError | None
    ) -> None:
        # If merging raises, the site stays unverified, and is asked again.
        connection = self._connections[name]
        connection.request_id = None
        if reply is None:
            connection.sent_sequence = 0
            connection.requested_version = None
        elif isinstance(reply, ProtocolMessage) and isinstance(reply.header, StoredHistory):
            if not connection.is_verified and reply.header.checkpoint:
                self._merger.check_checkpoint(reply.header.checkpoint, name)
                with self._lock:
                    self._cached_event_id = None
            if connection.is_recovering and reply.payload:
                with suppress(RequestRejectedError):
                    ModelRegistry(self._directory).recover_version(parse_state(reply.payload), name)
        connection.is_recovering = False
        # A site that declines has no evidence to offer. The round reports why it declines.
        connection.is_verified |= reply is not None

    def _send_requests(self) -> None:
        idle = [item for item in self._connections.values() if item.request_id is None]
        if not idle:
            return
        checkpoint = self.get_checkpoint()
        missing = self._cached_missing[-MAX_RECOVERABLE_VERSIONS:]
        recovery_count = sum(item.is_recovering for item in self._connections.values())
        requests = {}
        for connection in idle:
            if not connection.is_verified:
                header = SyncHistory()
            elif connection.sent_sequence < checkpoint.sequence:
                connection.sent_sequence = checkpoint.sequence
                header = SyncHistory(checkpoint=checkpoint)
            elif (
                missing
                and connection.requested_version != missing[-1]
                and recovery_count < _MAX_PARALLEL_RECOVERIES
            ):
                recovery_count += 1
                connection.is_recovering = True
                connection.requested_version = missing[-1]
                digests = tuple(item.weights_sha256 for item in missing)
                header = SyncHistory(checkpoint=checkpoint, missing_digests=digests)
            else:
                continue
            requests[connection.client.node_id] = ProtocolMessage(header)
        request_ids = self._transport.send_messages(requests) if requests else {}
        for connection in idle:
            connection.request_id = request_ids.get(connection.client.node_id)

    def _is_recovery_pending(self, missing: VersionDigest) -> bool:
        """Return whether an online site may still send `missing` before the timeout."""
        connections = self._connections.values()
        if not any(item.is_recovering or item.requested_version != missing for item in connections):
            return False
        now = time.monotonic()
        return now < self._recovery_deadlines.setdefault(missing, now + self._recovery_timeout)


@contextmanager
def run_history_sync(
    directory: ServerDirectory, transport: GridTransport
) -> Iterator[HistorySynchronizer]:
    """Run a `HistorySynchronizer` during the block."""
    synchronizer = HistorySynchronizer(directory, transport)
    with PeriodicTask(synchronizer.synchronize_sites).run_in_background(_SYNC_INTERVAL_SECONDS):
        yield synchronizer


def _is_same_connection(first: OnlineClient, second: OnlineClient) -> bool:
    return (first.node_id, first.connected_at) == (second.node_id, second.connected_at)
