"""The connected clients, and their unanswered requests, which outlast a stage or a round."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

from fedmask.federation.errors import RequestRejectedError
from fedmask.federation.messages import ProtocolMessage, Rejected
from fedmask.flower.transport import GridTransport, OnlineClient
from fedmask_server.federation.client_manager import RawReply
from fedmask_server.federation.monitor import ClientReport
from fedmask_server.federation.pace import PEER_TIME_FACTOR, TASK_GRACE_FACTOR, Pacer
from fedmask_server.federation.stage import Stage

SLOW_TASK_REASON = (
    "its last task took too long; it takes part when it is needed, or a round waits for all sites"
)

_REPORT_INTERVAL_SECONDS = 0.5


@dataclass(frozen=True, kw_only=True)
class PendingRequest:
    """A request without a reply.

    Attributes:
        grace_seconds: The client's grace for this request.
        on_reply: Called with the client's name and the reply, whenever that is collected.
    """

    request_id: str
    client_name: str
    stage: Stage
    sent_at: float
    grace_seconds: float
    on_reply: Callable[[str, RawReply], None] | None


class ClientPool:
    """Sends each client one request at a time, and measures how long it takes.

    A request that times out stays pending, so a slow download completes in the background.

    Args:
        transport: The connection to the clients.
        pacer: The clients' grace.
        select_verified: Returns those of the connected clients that may be sent requests.
        on_reports: Receives the online clients' reports by name.

    Attributes:
        online_clients: The verified clients at the last `refresh_clients`.
        pending_requests: The unanswered request of each busy client, by name.
        software_versions: The version of fedmask that each client has reported.
        model_versions: The latest model version that each client has acknowledged.
        absence_reasons: Why clients did not complete the latest try at a round.
    """

    def __init__(
        self,
        transport: GridTransport,
        pacer: Pacer,
        *,
        select_verified: Callable[[Mapping[str, OnlineClient]], dict[str, OnlineClient]],
        on_reports: Callable[[Mapping[str, ClientReport]], None],
    ) -> None:
        self.transport = transport
        self.pacer = pacer
        self.online_clients: dict[str, OnlineClient] = {}
        self.pending_requests: dict[str, PendingRequest] = {}
        self.software_versions: dict[str, str | None] = {}
        self.model_versions: dict[str, int] = {}
        self.absence_reasons: dict[str, str] = {}
        self._select_verified = select_verified
        self._on_reports = on_reports
        self._late_reply_reasons: dict[str, str] = {}
        self._reported_at = -math.inf

    def refresh_clients(self) -> None:
        """Collect the replies that have arrived, and update `online_clients`."""
        for _ in self.collect_replies():
            pass  # No attempt waits for these.
        self.online_clients = self._select_verified(self.transport.list_online_clients())

    def send_requests(
        self,
        stage: Stage,
        requests: Mapping[str, ProtocolMessage],
        on_reply: Callable[[str, RawReply], None] | None = None,
    ) -> None:
        """Send `requests` by name, to clients that are online and not busy, without waiting."""
        node_ids = {name: self.online_clients[name].node_id for name in requests}
        sent_at = self.pacer.get_time()
        request_ids = self.transport.send_messages(
            {node_ids[name]: request for name, request in requests.items()}
        )
        task_grace = TASK_GRACE_FACTOR * self.pacer.config.grace_seconds
        for name, node_id in node_ids.items():
            stage.add_recipient(name)
            self.pending_requests[name] = PendingRequest(
                request_id=request_ids[node_id],
                client_name=name,
                stage=stage,
                sent_at=sent_at,
                grace_seconds=task_grace if stage.is_task else self.pacer.get_grace(name, sent_at),
                on_reply=on_reply,
            )

    def collect_replies(self) -> Iterator[tuple[PendingRequest, RawReply]]:
        """Yield each request that has ended, of any stage, without waiting for the others."""
        requests = {request.request_id: request for request in self.pending_requests.values()}
        for request_id, reply in self.transport.collect_replies(requests):
            request = self.pending_requests.pop(requests[request_id].client_name)
            if reply is None:
                request.stage.remove_recipient(request.client_name)
            else:
                self._record_reply_time(request, reply)
            if request.on_reply:
                request.on_reply(request.client_name, reply)
            yield request, reply

    def wait_for_replies(self, requests: Collection[PendingRequest]) -> bool:
        """Wait briefly for a reply. Return False at once if all `requests` have timed out."""
        now = self.pacer.get_time()
        remaining_seconds = max(map(self._compute_deadline, requests), default=now) - now
        if remaining_seconds > 0:
            self.wait_for_any_reply(remaining_seconds)
        return remaining_seconds > 0

    def wait_for_any_reply(self, timeout: float) -> None:
        """Return when a request ends, or earlier, and within `timeout` seconds."""
        if self.pacer.get_time() - self._reported_at >= _REPORT_INTERVAL_SECONDS:
            self.report_clients()
        self.transport.wait_for_replies(
            [request.request_id for request in self.pending_requests.values()],
            min(timeout, _REPORT_INTERVAL_SECONDS),
        )

    def describe_pending_request(self, name: str) -> str:
        """Say what a busy client is doing, as text for the operator."""
        stage = self.pending_requests[name].stage
        median_seconds = stage.get_median_seconds()
        comparison = f", which took its peers {median_seconds:.1f} s"
        return f"is still {stage.description}{comparison if median_seconds < math.inf else ''}"

    def report_clients(self) -> None:
        """Pass the online clients' reports to `on_reports`."""
        self._reported_at = self.pacer.get_time()
        self._on_reports(
            {
                name: ClientReport(
                    software_version=self.software_versions.get(name),
                    model_version=self.model_versions.get(name),
                    late_reason=self._get_late_reason(name),
                    absence_reason=self.absence_reasons.get(name),
                )
                for name in self.online_clients
            }
        )

    def _compute_deadline(self, request: PendingRequest) -> float:
        is_awaited = request.client_name in self.pacer.awaited_names
        peer_seconds = math.inf if is_awaited else request.stage.get_decision_seconds()
        return request.sent_at + self._compute_timeout(request, peer_seconds)

    def _compute_timeout(self, request: PendingRequest, peer_seconds: float) -> float:
        timeout = PEER_TIME_FACTOR * peer_seconds + request.grace_seconds
        return min(timeout, self.pacer.config.max_timeout)

    def _is_late(self, request: PendingRequest) -> bool:
        """Return whether a client is behind its peers, even if the round waits for it."""
        timeout = self._compute_timeout(request, request.stage.get_median_seconds())
        return self.pacer.get_time() - request.sent_at >= timeout

    def _get_late_reason(self, name: str) -> str | None:
        request = self.pending_requests.get(name)
        if request and self._is_late(request):
            return self.describe_pending_request(name)
        if name in self.pacer.slow_task_names:
            return SLOW_TASK_REASON
        return self._late_reply_reasons.get(name)

    def _record_reply_time(
        self, request: PendingRequest, reply: ProtocolMessage | RequestRejectedError
    ) -> None:
        name, stage = request.client_name, request.stage
        seconds = self.pacer.get_time() - request.sent_at
        is_usable = isinstance(reply, ProtocolMessage) and not isinstance(reply.header, Rejected)
        stage.record_reply(name, seconds, is_usable=is_usable)
        median_seconds = stage.get_median_seconds()
        lag_seconds = seconds - PEER_TIME_FACTOR * median_seconds
        self.pacer.record_lag(name, lag_seconds, is_task=stage.is_task)
        if lag_seconds > request.grace_seconds:
            self._late_reply_reasons[name] = (
                f"spent {seconds:.1f} s {stage.description}, and its peers {median_seconds:.1f} s"
            )
        else:
            self._late_reply_reasons.pop(name, None)
