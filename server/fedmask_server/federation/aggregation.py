"""The server's side of summing the clients' vectors. Both aggregators compute the same sum."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Protocol, override

import numpy as np

from fedmask.common.errors import FedmaskError
from fedmask.crypto.identity import verify_signature
from fedmask.crypto.key_agreement import derive_public_key
from fedmask.federation.errors import RequestRejectedError
from fedmask.federation.messages import (
    MAX_COHORT_SIZE,
    Accepted,
    AggregationMode,
    AttemptOffer,
    Cohort,
    Contribute,
    Contribution,
    EncryptedShares,
    ProtocolMessage,
    RevealedShares,
    RoundKeys,
    Survivors,
    SurvivorsSignature,
    Unmask,
)
from fedmask.federation.secure_aggregation import (
    TranscriptDigest,
    add_pairwise_masks,
    build_survivors_statement,
    check_round_keys,
    compute_commitment,
    compute_min_threshold,
    compute_transcript_digest,
    subtract_mask,
)
from fedmask.federation.vectors import QuantizedVector, add_serialized, get_size_bytes
from fedmask_server.federation.client_manager import ClientManager, Dropout, DropoutReason
from fedmask_server.federation.share_table import ShareTable

_MAX_REPORTED_DROPOUTS = 10


class AttemptFailedError(FedmaskError):
    """An attempt produced no usable result. The server's state is unchanged."""


@dataclass(frozen=True)
class AggregationRequest:
    """What an aggregator asks the clients for.

    Attributes:
        offer: The attempt and its task.
        payload: The serialized models, whose digest is in `offer`.
        accumulator: Zeros with the layout of a contribution. The sum is computed in place.
        keep_individual: Whether to return each client's vector too. Clear aggregation only.
        on_quorum: Called when enough clients have accepted, before they start the task.
    """

    offer: AttemptOffer
    payload: bytes
    accumulator: QuantizedVector
    keep_individual: bool = False
    on_quorum: Callable[[], None] = lambda: None


@dataclass(frozen=True)
class AggregationResult:
    """The sum of the contributions.

    Attributes:
        total: The sum.
        cohort_size: The client count for which the contributions were quantized.
        participants: The sorted names of the clients whose contributions are in `total`.
        individual_vectors: Each contribution by client name, if the request had `keep_individual`.
    """

    total: QuantizedVector
    cohort_size: int
    participants: list[str]
    individual_vectors: Mapping[str, QuantizedVector] = field(default_factory=dict)


class Aggregator(Protocol):
    """A protocol for summing one vector from each client."""

    mode: ClassVar[AggregationMode]
    min_clients: int

    def aggregate(self, clients: ClientManager, request: AggregationRequest) -> AggregationResult:
        """Run one attempt, or raise `AttemptFailedError` if too few clients complete it."""


@dataclass
class ClearAggregator(Aggregator):
    """Sums unmasked vectors. It is for simulation only, because the server sees each vector."""

    mode: ClassVar[AggregationMode] = AggregationMode.CLEAR
    min_clients: int = 1

    @override
    def aggregate(self, clients: ClientManager, request: AggregationRequest) -> AggregationResult:
        cohort = _send_offer(clients, request.offer)
        _require_quorum(clients, cohort, self.min_clients)
        request.on_quorum()

        participants = []
        individual_vectors = {}
        header = Contribute(attempt_id=request.offer.attempt_id, client_count=len(cohort))
        for name, payload in _sum_contributions(clients, request, dict.fromkeys(cohort, header)):
            participants.append(name)
            if request.keep_individual:
                vector = [np.zeros_like(segment) for segment in request.accumulator]
                add_serialized(vector, payload)
                individual_vectors[name] = vector
        _require_quorum(clients, participants, self.min_clients)
        return AggregationResult(
            request.accumulator, len(cohort), sorted(participants), individual_vectors
        )


@dataclass
class SecureAggregator(Aggregator):
    """Double masking with threshold recovery (Bonawitz et al. 2017, figure 4)."""

    mode: ClassVar[AggregationMode] = AggregationMode.MASKED
    min_clients: int = 3

    @override
    def aggregate(self, clients: ClientManager, request: AggregationRequest) -> AggregationResult:
        assert not request.keep_individual, "masks hide the individual vectors"
        offer = request.offer
        _check_cohort_size(len(clients.selected_names))

        members = _collect_round_keys(clients, offer)
        threshold = compute_min_threshold(len(members), self.min_clients)
        _require_quorum(clients, members, threshold)

        cohort = Cohort(
            attempt_id=offer.attempt_id, members=list(members.values()), threshold=threshold
        )
        transcript = compute_transcript_digest(offer, cohort)
        share_table = _exchange_shares(clients, cohort)
        senders = tuple(share_table.list_senders())
        _require_quorum(clients, senders, threshold)
        request.on_quorum()

        headers = {
            name: Contribute(
                attempt_id=offer.attempt_id,
                senders=senders,
                share_records=share_table.get_records(name),
            )
            for name in senders
        }
        survivors = sorted(name for name, _ in _sum_contributions(clients, request, headers))
        _require_quorum(clients, survivors, threshold)

        signatures = _collect_signatures(clients, offer, transcript, survivors)
        _require_quorum(clients, signatures, threshold)

        unmask = Unmask(attempt_id=offer.attempt_id, signatures=signatures)
        secrets = _recover_secrets(clients, unmask, cohort, share_table, set(survivors))
        _remove_masks(request.accumulator, transcript, members, survivors, secrets)
        return AggregationResult(request.accumulator, len(members), survivors)


def _check_cohort_size(client_count: int) -> None:
    if client_count > MAX_COHORT_SIZE:
        raise AttemptFailedError(
            f"{client_count} sites are selected, but a secure sum has at most {MAX_COHORT_SIZE}",
            "revoke sites, or in a simulation lower participants or set summation=clear",
        )


def _send_offer(clients: ClientManager, offer: AttemptOffer) -> dict[str, Accepted]:
    """Return the acceptances, sorted by client name."""
    replies = clients.broadcast_request(clients.selected_names, ProtocolMessage(offer), Accepted)
    return {name: replies[name] for name in sorted(replies)}


def _collect_round_keys(clients: ClientManager, offer: AttemptOffer) -> dict[str, RoundKeys]:
    """Send the offer, and return the usable round keys that are signed with an enrolled key."""
    members = {}
    for name, accepted in _send_offer(clients, offer).items():
        keys = accepted.keys
        if (
            keys is None
            or keys.client_name != name
            or keys.identity_public_key != clients.online_clients[name].public_key
        ):
            clients.dropouts[name] = Dropout(
                DropoutReason.INVALID_ROUND_KEYS,
                "its round keys are not signed with its enrolled key",
            )
            continue
        try:
            check_round_keys(keys, offer)
        except RequestRejectedError as error:
            clients.dropouts[name] = Dropout(
                DropoutReason.INVALID_ROUND_KEYS, str(error), error.code
            )
        else:
            members[name] = keys
    return members


def _exchange_shares(clients: ClientManager, cohort: Cohort) -> ShareTable:
    """Announce the cohort, and return the encrypted shares.

    Only the clients that sent a share for every member remain, as senders and as recipients.
    """
    names = [keys.client_name for keys in cohort.members]
    share_table = ShareTable(names)
    requests = dict.fromkeys(names, ProtocolMessage(cohort))
    for name, reply, _ in clients.send_requests(requests, EncryptedShares):
        if not share_table.add_records(name, reply.share_records):
            clients.dropouts[name] = Dropout(
                DropoutReason.INVALID_SHARES, "did not send one share for each site of the cohort"
            )
    return share_table


def _sum_contributions(
    clients: ClientManager, request: AggregationRequest, headers: Mapping[str, Contribute]
) -> Iterator[tuple[str, bytes]]:
    """Start the task, add each contribution to the accumulator, and yield it with its sender."""
    requests = {name: ProtocolMessage(header, request.payload) for name, header in headers.items()}
    expected_bytes = get_size_bytes(request.accumulator)
    for name, _, payload in clients.send_requests(requests, Contribution):
        if len(payload) == expected_bytes:
            add_serialized(request.accumulator, payload)
            yield name, payload
        else:
            clients.dropouts[name] = Dropout(
                DropoutReason.INVALID_PAYLOAD_SIZE,
                f"sent a contribution of {len(payload)} bytes, expected {expected_bytes}",
            )


def _collect_signatures(
    clients: ClientManager, offer: AttemptOffer, transcript: TranscriptDigest, survivors: list[str]
) -> dict[str, bytes]:
    """Send the survivors their list, and return the valid signatures of it by client name."""
    request = ProtocolMessage(Survivors(attempt_id=offer.attempt_id, client_names=survivors))
    replies = clients.broadcast_request(survivors, request, SurvivorsSignature)
    statement = build_survivors_statement(transcript, survivors)
    signatures = {}
    for name, reply in replies.items():
        if verify_signature(clients.online_clients[name].public_key, reply.signature, statement):
            signatures[name] = reply.signature
        else:
            clients.dropouts[name] = Dropout(
                DropoutReason.INVALID_SIGNATURE, "sent an invalid signature of the survivors"
            )
    return signatures


def _recover_secrets(
    clients: ClientManager,
    unmask: Unmask,
    cohort: Cohort,
    share_table: ShareTable,
    survivors: set[str],
) -> dict[str, bytes]:
    """Request the shares, and return the secrets that the members' signed round keys commit to.

    Checking each share takes n² hashes, so that is done only if a secret is wrong.
    """
    replies = clients.broadcast_request(unmask.signatures, ProtocolMessage(unmask), RevealedShares)
    revealed_shares = {holder: reply.shares for holder, reply in replies.items()}

    def reconstruct_secrets(valid_shares: Mapping[str, bytes]) -> dict[str, bytes]:
        for holder in revealed_shares.keys() - valid_shares.keys():
            clients.dropouts[holder] = Dropout(
                DropoutReason.INVALID_SHARES, "revealed other shares than it had received"
            )
        _require_quorum(clients, valid_shares, cohort.threshold)
        return share_table.reconstruct_secrets(valid_shares, cohort.threshold)

    complete_shares = share_table.select_complete_shares(revealed_shares)
    secrets = reconstruct_secrets(complete_shares)
    if _find_wrong_secret(cohort, survivors, secrets) is None:
        return secrets
    secrets = reconstruct_secrets(share_table.select_committed_shares(complete_shares, survivors))
    # These shares are as their owners sent them.
    if owner := _find_wrong_secret(cohort, survivors, secrets):
        detail = "sent shares that do not match its round keys"
        clients.dropouts[owner] = Dropout(DropoutReason.INVALID_SHARES, detail)
        raise AttemptFailedError(f"{owner} {detail}")
    return secrets


def _find_wrong_secret(
    cohort: Cohort, survivors: set[str], secrets: Mapping[str, bytes]
) -> str | None:
    """Return the name of a member whose secret does not match its round keys, if there is one."""
    members = {keys.client_name: keys for keys in cohort.members}
    for name, secret in secrets.items():
        if name in survivors:
            is_valid = compute_commitment(secret) == members[name].seed_commitment
        else:
            is_valid = derive_public_key(secret) == members[name].mask_public_key
        if not is_valid:
            return name
    return None


def _remove_masks(
    total: QuantizedVector,
    transcript: TranscriptDigest,
    members: Mapping[str, RoundKeys],
    survivors: list[str],
    secrets: Mapping[str, bytes],
) -> None:
    survivor_keys = [members[name] for name in survivors]
    for name, secret in secrets.items():
        if name in survivors:
            subtract_mask(total, secret)
        else:
            # The masks that the dropout would have added cancel those that its peers added.
            add_pairwise_masks(total, transcript, name, secret, survivor_keys)


def _require_quorum(clients: ClientManager, remaining: Collection[str], quorum: int) -> None:
    if len(remaining) >= quorum:
        return
    parts = [f"{len(remaining)} of the {quorum} sites needed took part"]
    names_by_detail: dict[str, list[str]] = {}
    for name in sorted(clients.dropouts)[:_MAX_REPORTED_DROPOUTS]:
        names_by_detail.setdefault(clients.dropouts[name].detail, []).append(name)
    parts += [f"{', '.join(names)}: {detail}" for detail, names in names_by_detail.items()]
    raise AttemptFailedError("; ".join(parts))
