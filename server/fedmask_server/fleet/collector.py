"""Collecting each group's daily sums, beside the training rounds."""

import secrets
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import date

from fedmask.common.logging import logger
from fedmask.common.periodic import PeriodicTask
from fedmask.federation.fleet import (
    MIN_GROUP_SIZE,
    create_accumulator,
    decode_daily_sums,
    list_releasable_days,
)
from fedmask.federation.messages import FleetMembership, FleetOffer, FleetQuery, ProtocolMessage
from fedmask.flower.transport import GridTransport, OnlineClient
from fedmask_server.federation.aggregation import (
    AggregationRequest,
    AttemptFailedError,
    SecureAggregator,
)
from fedmask_server.federation.client_manager import ClientManager
from fedmask_server.federation.history_guard import HistoryGuard
from fedmask_server.storage.directory import ServerDirectory
from fedmask_server.storage.fleet import FleetRepository, GroupSum

_POLL_INTERVAL_SECONDS = 2
_SECONDS_PER_HOUR = 3600
_ATTEMPT_ID_BYTES = 16
_NO_MEMBERSHIP = FleetMembership(fingerprints=[], days=[])


class FleetCollector:
    """Queries each site when it connects and every hour, and then sums the complete groups' days.

    Args:
        stage_timeout: The seconds to wait for a reply. A site may first finish a training task, and
            a timeout in the last stage loses the days, which its peers have recorded as released.
    """

    def __init__(
        self,
        directory: ServerDirectory,
        transport: GridTransport,
        history_guard: HistoryGuard,
        stage_timeout: float,
    ) -> None:
        self._directory = directory
        self._repository = FleetRepository(directory.database)
        self._transport = transport
        self._history_guard = history_guard
        self._stage_timeout = stage_timeout
        self._hour: float | None = None
        self._memberships: dict[OnlineClient, FleetMembership] = {}

    def collect_if_due(self) -> None:
        """Sum what can be summed, unless each connected site has been queried in this hour."""
        clients = ClientManager(self._transport, self._stage_timeout)
        # Checking a site's checkpoint can start a hold, so the hold is read afterwards.
        online = self._history_guard.select_verified(clients.online_clients)
        if self._directory.history.get_hold():
            return  # A restored roster may have a site that was revoked.
        now = time.time()
        if now // _SECONDS_PER_HOUR != self._hour:
            self._hour = now // _SECONDS_PER_HOUR
            self._memberships.clear()
        new_names = [name for name in online if online[name] not in self._memberships]
        if not new_names:
            return
        replies = clients.broadcast_request(
            new_names, ProtocolMessage(FleetQuery()), FleetMembership
        )
        self._memberships |= {online[name]: replies.get(name, _NO_MEMBERSHIP) for name in new_names}

        groups, problems = self._find_groups(online)
        for group, members in groups.items():
            days = [
                day
                for day in list_releasable_days(now)
                if all(day in self._memberships[online[name]].days for name in members)
            ]
            if not days:
                continue
            if missing := sorted(group.difference(members)):
                problems.append(
                    f"{', '.join(members)}: waiting for {', '.join(missing)}; each must be "
                    "enrolled and online, and have the same fleet.group"
                )
                continue
            try:
                self._sum_days(clients, members, days)
            except AttemptFailedError as error:
                problems.append(f"{', '.join(members)}: {error}")
                logger.warning("Cannot sum the mask rates of %s", problems[-1])
        self._repository.set_problems(problems)

    def _find_groups(
        self, online: Mapping[str, OnlineClient]
    ) -> tuple[dict[frozenset[str], list[str]], list[str]]:
        """Return the online sites by their `fleet.group`, and the problems of invalid settings.

        In a group, the fingerprints of enrolled sites are replaced by their names.
        """
        names = self._directory.sites.get_names_by_fingerprint()
        groups: dict[frozenset[str], list[str]] = {}
        problems = []
        for name, connection in online.items():
            fingerprints = self._memberships[connection].fingerprints
            group = frozenset(names.get(fingerprint, fingerprint) for fingerprint in fingerprints)
            if name in group and len(group) >= MIN_GROUP_SIZE:
                groups.setdefault(group, []).append(name)
            elif group:
                problems.append(
                    f"{name}: fleet.group needs this site, and {MIN_GROUP_SIZE} or more in all"
                )
        return groups, problems

    def _sum_days(self, clients: ClientManager, members: list[str], days: list[date]) -> None:
        clients.select_clients(members)
        clients.dropouts.clear()
        offer = FleetOffer(attempt_id=secrets.token_hex(_ATTEMPT_ID_BYTES), days=days)
        request = AggregationRequest(offer, b"", create_accumulator(len(days)))
        total = SecureAggregator(len(members)).aggregate(clients, request).total
        daily_sums = decode_daily_sums(total, len(members))
        self._repository.add_sums(
            GroupSum(day, members, daily_sum)
            for day, daily_sum in zip(days, daily_sums, strict=True)
        )
        for name in members:
            connection = clients.online_clients[name]
            self._memberships[connection] = replace(self._memberships[connection], days=[])
        logger.info("Summed the mask rates of %s up to %s", ", ".join(members), days[-1])


def collect_fleet_sums(
    directory: ServerDirectory,
    transport: GridTransport,
    history_guard: HistoryGuard,
    stage_timeout: float,
) -> AbstractContextManager[None]:
    """Run a `FleetCollector` on its own thread during the block, so that it delays no round."""
    collector = FleetCollector(directory, transport, history_guard, stage_timeout)
    return PeriodicTask(collector.collect_if_due).run_in_background(_POLL_INTERVAL_SECONDS)
