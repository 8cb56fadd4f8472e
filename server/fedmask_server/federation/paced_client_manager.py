"""The `ClientManager` of a round, which continues without the clients that are late."""

from collections.abc import Collection, Iterator, Mapping
from typing import override

from fedmask.federation.messages import (
    Accepted,
    Cohort,
    Contribute,
    Offer,
    ProtocolMessage,
    Reply,
    Request,
)
from fedmask_server.federation.client_manager import (
    ClientManager,
    ClientReply,
    Dropout,
    DropoutReason,
    RawReply,
)
from fedmask_server.federation.client_pool import SLOW_TASK_REASON, ClientPool
from fedmask_server.federation.stage import Stage

_DESCRIPTIONS_BY_REQUEST_TYPE = {
    Offer: "answering an offer",
    Cohort: "exchanging keys",
    Contribute: "computing and uploading its result",
}
_UNMASKING_DESCRIPTION = "unmasking a sum"


class PacedClientManager(ClientManager):
    """The clients of one try. A client that is busy or late is omitted for the rest of it.

    Args:
        pool: The connected clients.
        names: The sampled clients.
        min_clients: The smallest cohort.
        allow_dropouts: Whether a sum may lack members of its cohort.

    Attributes:
        omitted_reasons: Why each busy or late client is omitted, by name.
    """

    def __init__(
        self, pool: ClientPool, names: Collection[str], *, min_clients: int, allow_dropouts: bool
    ) -> None:
        super().__init__(pool.transport)
        self.online_clients = pool.online_clients
        self.omitted_reasons: dict[str, str] = {}
        self._pool = pool
        self._min_clients = min_clients
        self._allow_dropouts = allow_dropouts
        self._quorum = min_clients
        self.select_clients(names)
        busy_names = sorted(pool.pending_requests.keys() & names)
        self._omit_clients({name: pool.describe_pending_request(name) for name in busy_names})

    @override
    def send_requests[R: Reply](
        self, requests: Mapping[str, ProtocolMessage], reply_type: type[R]
    ) -> Iterator[ClientReply[R]]:
        replies = super().send_requests(requests, reply_type)
        return self._omit_slow_tasks(replies) if reply_type is Accepted else replies

    @override
    def _exchange_messages(
        self, requests: Mapping[str, ProtocolMessage]
    ) -> Iterator[tuple[str, RawReply]]:
        if not requests:
            return
        pool = self._pool
        stage = self._create_stage(next(iter(requests.values())).header, len(requests))
        pool.send_requests(stage, requests)
        pending_requests = {name: pool.pending_requests[name] for name in requests}
        is_waiting = True
        while is_waiting and pending_requests:
            is_waiting = pool.wait_for_replies(pending_requests.values())
            for request, reply in pool.collect_replies():
                if request.stage is stage:
                    del pending_requests[request.client_name]
                    yield request.client_name, reply
        late_reasons = {name: pool.describe_pending_request(name) for name in pending_requests}
        self._omit_clients(late_reasons, DropoutReason.NO_REPLY)

    def _create_stage(self, header: Request | Reply, recipient_count: int) -> Stage:
        if isinstance(header, Offer):
            self._quorum = self._min_clients
        elif isinstance(header, Cohort):
            self._quorum = header.threshold if self._allow_dropouts else recipient_count
        description = _DESCRIPTIONS_BY_REQUEST_TYPE.get(type(header), _UNMASKING_DESCRIPTION)
        return Stage(description, self._quorum, is_task=isinstance(header, Contribute))

    def _omit_slow_tasks[R](self, replies: Iterator[ClientReply[R]]) -> Iterator[ClientReply[R]]:
        """Pass on the acceptance of a client with slow tasks only if the round waits for it."""
        # Each attempt starts with empty `dropouts`, and its errors should name these clients too.
        for name, detail in self.omitted_reasons.items():
            self.dropouts[name] = Dropout(DropoutReason.OMITTED, detail)
        pacer = self._pool.pacer
        slow_names = pacer.slow_task_names - pacer.awaited_names
        slow_replies = []
        prompt_count = 0
        for reply in replies:
            if reply.client_name in slow_names:
                slow_replies.append(reply)
            else:
                prompt_count += 1
                yield reply
        accepted_names = [reply.client_name for reply in slow_replies]
        if prompt_count >= self._min_clients:
            self._omit_clients(dict.fromkeys(accepted_names, SLOW_TASK_REASON))
        else:
            pacer.awaited_names.update(accepted_names)
            yield from slow_replies

    def _omit_clients(
        self, details: Mapping[str, str], reason: DropoutReason = DropoutReason.OMITTED
    ) -> None:
        self.omitted_reasons |= details
        self.dropouts |= {name: Dropout(reason, detail) for name, detail in details.items()}
        self.select_clients(set(self.selected_names) - details.keys())
