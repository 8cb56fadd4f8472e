"""A site's side of the daily mask rates: one secure sum of each day, over exactly its group.

The group is fixed by the site's settings, so the server can neither surround the site with sites
of its own, nor subtract sums over different cohorts, whether of one day or of two similar days.

The threshold is the group's size. The site's self mask then cannot be removed without its own
share, even if all peers collude. A failed attempt therefore releases nothing, and a day is recorded
as released only when the site reveals its shares.
"""

import time
from collections.abc import Mapping
from datetime import date

from fedmask.crypto.identity import compute_fingerprint
from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask.federation.fleet import encode_daily_sums, list_releasable_days
from fedmask.federation.messages import FleetMembership, FleetOffer, FleetQuery, ProtocolMessage
from fedmask.federation.vectors import QuantizedVector
from fedmask_client.config import SiteConfig
from fedmask_client.federation.aggregation import SecureClientAggregator, Session, StageRequest
from fedmask_client.federation.peer_keys import PeerKeyResolver
from fedmask_client.privacy.accountant import calibrate_noise_multiplier
from fedmask_client.privacy.daily_rates import privatize_counts
from fedmask_client.privacy.timing import pad_duration
from fedmask_client.storage.directory import SiteDirectory


class FleetParticipant:
    """Answers the fleet's requests, in its own session, which may overlap with training's."""

    def __init__(self, directory: SiteDirectory, config: SiteConfig) -> None:
        self._directory = directory
        self._config = config
        self._resolver = PeerKeyResolver(directory)
        self._aggregator = SecureClientAggregator(
            name=directory.invite.site,
            identity_key=directory.identity_key,
            min_cohort=len(config.fleet.group),
            pin_peers=self._check_group,
            on_unmask=self._record_release,
        )
        self._session: Session | None = None
        self._offered_days: list[date] = []

    def intercept_request(self, request: ProtocolMessage) -> ProtocolMessage | None:
        """Reply or raise `RequestRejectedError`. Return None if `request` belongs to training."""
        header = request.header
        session = self._session
        if isinstance(header, FleetQuery):
            group = self._config.fleet.group
            return ProtocolMessage(FleetMembership(fingerprints=group, days=self._list_days()))
        if isinstance(header, FleetOffer):
            self._session = None
            self._check_offer(header)
            self._offered_days = header.days
            reply, self._session = self._aggregator.accept_offer(header)
            return reply
        if session and isinstance(header, StageRequest) and session.is_expected(header):
            self._session = None  # A failed stage cannot be retried with other input.
            reply, self._session = self._aggregator.handle_stage(session, header, self._run_task)
            return reply
        return None

    def _list_days(self) -> list[date]:
        """Return the days that the site may release. They do not depend on its counts."""
        if not self._config.fleet.group:
            return []
        return self._directory.ledger.select_unspent_days(list_releasable_days(time.time()))

    def _check_offer(self, offer: FleetOffer) -> None:
        # A repeated day would get independent noise, which the server could average.
        if not offer.days or offer.days != [day for day in self._list_days() if day in offer.days]:
            raise RequestRejectedError(
                RejectionCode.DAY_NOT_AVAILABLE,
                "this site releases a day's rates only with fleet.group, after the day, and once",
            )

    def _check_group(self, public_keys: Mapping[str, bytes]) -> None:
        current = self._resolver.resolve_fingerprints(self._config.fleet.group, public_keys)
        if set(current.values()) != set(map(compute_fingerprint, public_keys.values())):
            raise RequestRejectedError(
                RejectionCode.PEER_NOT_ALLOWED, "the cohort is not exactly this site's fleet.group"
            )

    def _run_task(self, _client_count: int) -> QuantizedVector:
        noise_multiplier = calibrate_noise_multiplier(
            epsilon=self._config.fleet.epsilon,
            delta=self._config.privacy.delta,
            sample_rate=1,
            steps=1,
        )
        with pad_duration():
            daily_counts = map(self._directory.counts.sum_labels, self._offered_days)
            return encode_daily_sums(
                [privatize_counts(counts, noise_multiplier) for counts in daily_counts]
            )

    def _record_release(self) -> None:
        # A copy of the site directory shares the ledger, and may have released a day meanwhile.
        if not self._directory.ledger.add_released_days(self._offered_days):
            raise RequestRejectedError(
                RejectionCode.DAY_NOT_AVAILABLE, "this site has already released one of these days"
            )
        self._directory.ledger.mark_days_spent(max(self._offered_days))  # The ledger may be lost.
