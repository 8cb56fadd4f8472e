"""The client's side of an aggregation attempt, clear or secure."""

import secrets
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, NamedTuple, Protocol

from fedmask.common.schema import schema
from fedmask.crypto.identity import (
    IdentityKey,
    serialize_public_key,
    sign_message,
    verify_signature,
)
from fedmask.crypto.key_agreement import KeyAgreement, derive_public_key
from fedmask.crypto.shamir import SECRET_BYTES, split_secret
from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask.federation.messages import (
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
    add_mask,
    add_pairwise_masks,
    build_channel_label,
    build_keys_statement,
    build_survivors_statement,
    check_round_keys,
    compute_commitment,
    compute_min_threshold,
    compute_transcript_digest,
)
from fedmask.federation.share_records import (
    SHARE_RECORD,
    SharePair,
    decrypt_share_pair,
    encrypt_share_pair,
    split_chunks,
)
from fedmask.federation.vectors import QuantizedVector, serialize_vector

StageRequest = Cohort | Contribute | Survivors | Unmask
"""The requests that follow an `Offer`."""

TaskRunner = Callable[[int], QuantizedVector]
"""Runs the offered task, and quantizes its result for a sum over the given number of clients."""


@schema
class Session:
    """The state of one attempt. A site keeps it only in memory, so a restart discards its secrets.

    Attributes:
        offer: The offer that opened the attempt.
        expected_kind: The `kind` of the only request that may come next.
        mask_private_key: The X25519 key from which the pairwise masks are derived.
        channel_private_key: The X25519 key that protects the shares in transit.
        self_mask_seed: The seed of the client's own mask.
        cohort: The validated cohort.
        received_shares: The decrypted shares by sender, in the order of `Contribute.senders`.
        survivors: The sorted names that this client has signed.
    """

    offer: AttemptOffer
    expected_kind: Literal["cohort", "contribute", "survivors", "unmask"]
    mask_private_key: bytes = b""
    channel_private_key: bytes = b""
    self_mask_seed: bytes = b""
    cohort: Cohort | None = None
    received_shares: dict[str, SharePair] | None = None
    survivors: list[str] | None = None

    def is_expected(self, request: StageRequest) -> bool:
        """Return whether `request` is the next stage of this attempt."""
        return request.kind == self.expected_kind and request.attempt_id == self.offer.attempt_id


class StageResult(NamedTuple):
    """The reply to a request, and the session for the next stage; None after the last stage."""

    reply: ProtocolMessage
    session: Session | None


class ClientAggregator(Protocol):
    """The stages through which a client contributes to a sum."""

    mode: ClassVar[AggregationMode]

    def accept_offer(self, offer: AttemptOffer) -> StageResult:
        """Open a session for a validated offer."""

    def handle_stage(
        self, session: Session, request: StageRequest, run_task: TaskRunner
    ) -> StageResult:
        """Reply to the request that `session` expects, or raise `RequestRejectedError`."""


class ClearClientAggregator:
    """Sends the contribution unmasked. For simulation only."""

    mode: ClassVar[AggregationMode] = AggregationMode.CLEAR

    def accept_offer(self, offer: AttemptOffer) -> StageResult:
        """Open a session whose only stage is `Contribute`."""
        session = Session(offer=offer, expected_kind="contribute")
        return StageResult(ProtocolMessage(Accepted()), session)

    def handle_stage(
        self, session: Session, request: StageRequest, run_task: TaskRunner
    ) -> StageResult:
        """Run the task, and reply with its result."""
        assert isinstance(request, Contribute)
        vector = run_task(request.client_count)
        return StageResult(ProtocolMessage(Contribution(), serialize_vector(vector)), None)


@dataclass(frozen=True, kw_only=True)
class SecureClientAggregator:
    """Double masking with threshold recovery (Bonawitz et al. 2017, figure 4).

    Attributes:
        name: The client's name in the federation.
        identity_key: Its long-term signing key.
        min_cohort: The minimum number of clients in any sum that it contributes to.
        pin_peers: Takes a cohort's public identity keys by name, and raises to reject them.
        allow_dropouts: Whether a sum may lack members of its cohort. The server can then obtain
            two sums that differ by one client, and subtract them.
        on_unmask: Called before the client reveals its shares.
    """

    mode: ClassVar[AggregationMode] = AggregationMode.MASKED

    name: str
    identity_key: IdentityKey
    min_cohort: int
    pin_peers: Callable[[Mapping[str, bytes]], None]
    allow_dropouts: bool = True
    on_unmask: Callable[[], None] = lambda: None

    def accept_offer(self, offer: AttemptOffer) -> StageResult:
        """Generate the attempt's secrets, and reply with their signed public keys."""
        session = Session(
            offer=offer,
            expected_kind="cohort",
            mask_private_key=secrets.token_bytes(SECRET_BYTES),
            channel_private_key=secrets.token_bytes(SECRET_BYTES),
            self_mask_seed=secrets.token_bytes(SECRET_BYTES),
        )
        keys = self._build_unsigned_keys(session)
        signature = sign_message(self.identity_key, build_keys_statement(offer, keys))
        keys = replace(keys, signature=signature)
        return StageResult(ProtocolMessage(Accepted(keys=keys)), session)

    def handle_stage(
        self, session: Session, request: StageRequest, run_task: TaskRunner
    ) -> StageResult:
        """Validate the request that `session` expects, and reply to it."""
        match request:
            case Cohort():
                return self._distribute_shares(session, request)
            case Contribute():
                return self._contribute_masked(session, request, run_task)
            case Survivors():
                return self._sign_survivors(session, request)
            case Unmask():
                return self._reveal_shares(session, request)

    def _build_unsigned_keys(self, session: Session) -> RoundKeys:
        return RoundKeys(
            client_name=self.name,
            identity_public_key=serialize_public_key(self.identity_key.public_key()),
            mask_public_key=derive_public_key(session.mask_private_key),
            channel_public_key=derive_public_key(session.channel_private_key),
            seed_commitment=compute_commitment(session.self_mask_seed),
            signature=b"",
        )

    def _distribute_shares(self, session: Session, cohort: Cohort) -> StageResult:
        self._check_cohort(session, cohort)
        members = cohort.members
        self.pin_peers({keys.client_name: keys.identity_public_key for keys in members})

        transcript = compute_transcript_digest(session.offer, cohort)
        key_shares = split_secret(session.mask_private_key, cohort.threshold, len(members))
        seed_shares = split_secret(session.self_mask_seed, cohort.threshold, len(members))
        agreement = KeyAgreement(session.channel_private_key)
        records = []
        for peer, key_share, seed_share in zip(members, key_shares, seed_shares, strict=True):
            label = build_channel_label(transcript, self.name, peer.client_name)
            key = agreement.derive_key(peer.channel_public_key, label)
            records.append(encrypt_share_pair(key, SharePair(key_share, seed_share)))
        return StageResult(
            ProtocolMessage(EncryptedShares(share_records=b"".join(records))),
            replace(session, expected_kind="contribute", cohort=cohort),
        )

    def _contribute_masked(
        self, session: Session, request: Contribute, run_task: TaskRunner
    ) -> StageResult:
        members = _get_members(session)
        self._check_summands(session, request.senders, previous=members)
        transcript = _compute_transcript(session)
        received_shares = self._decrypt_shares(session, transcript, request)

        vector = run_task(len(members))
        peers = [members[sender] for sender in received_shares if sender != self.name]
        add_pairwise_masks(vector, transcript, self.name, session.mask_private_key, peers)
        add_mask(vector, session.self_mask_seed)
        return StageResult(
            ProtocolMessage(Contribution(), serialize_vector(vector)),
            replace(session, expected_kind="survivors", received_shares=received_shares),
        )

    def _sign_survivors(self, session: Session, request: Survivors) -> StageResult:
        assert session.received_shares
        survivors = sorted(set(request.client_names))
        self._check_summands(session, survivors, previous=session.received_shares)
        statement = build_survivors_statement(_compute_transcript(session), survivors)
        signature = sign_message(self.identity_key, statement)
        return StageResult(
            ProtocolMessage(SurvivorsSignature(signature=signature)),
            replace(session, expected_kind="unmask", survivors=survivors),
        )

    def _reveal_shares(self, session: Session, request: Unmask) -> StageResult:
        assert session.survivors
        assert session.received_shares
        self._check_participants(session, request.signatures, previous=session.survivors)
        members = _get_members(session)
        statement = build_survivors_statement(_compute_transcript(session), session.survivors)
        for signer, signature in request.signatures.items():
            if not verify_signature(members[signer].identity_public_key, signature, statement):
                raise RequestRejectedError(
                    RejectionCode.SURVIVORS_MISMATCH,
                    "the peers did not all sign the same cohort and list of survivors",
                )

        self.on_unmask()
        # Both secrets of one client would unmask its contribution, so exactly one is revealed.
        survivors = set(session.survivors)
        revealed = b"".join(
            pair.seed_share if sender in survivors else pair.key_share
            for sender, pair in session.received_shares.items()
        )
        return StageResult(ProtocolMessage(RevealedShares(shares=revealed)), None)

    def _check_cohort(self, session: Session, cohort: Cohort) -> None:
        members = cohort.members
        min_threshold = compute_min_threshold(len(members), self.min_cohort)
        if not min_threshold <= cohort.threshold <= len(members):
            raise RequestRejectedError(
                RejectionCode.INVALID_THRESHOLD,
                f"this site needs a cohort and a threshold of at least {min_threshold}",
            )
        names = {keys.client_name for keys in members}
        identities = {keys.identity_public_key for keys in members}
        if len(names) < len(members) or len(identities) < len(members):
            raise RequestRejectedError(
                RejectionCode.DUPLICATE_CLIENT, "a site appears twice in the cohort"
            )
        for keys in members:
            check_round_keys(keys, session.offer)
        public_keys = {
            key for keys in members for key in (keys.mask_public_key, keys.channel_public_key)
        }
        if len(public_keys) < 2 * len(members):
            raise RequestRejectedError(
                RejectionCode.DEGENERATE_KEY, "two sites of the cohort have the same round key"
            )
        own_keys = self._build_unsigned_keys(session)
        if not any(
            replace(keys, signature=b"") == own_keys
            for keys in members
            if keys.client_name == self.name
        ):
            raise RequestRejectedError(
                RejectionCode.OWN_KEYS_MISSING, "this site's keys are not in the cohort"
            )

    def _check_summands(
        self, session: Session, names: Collection[str], *, previous: Collection[str]
    ) -> None:
        """Check the clients whose contributions would be in the sum."""
        self._check_participants(session, names, previous=previous)
        if not self.allow_dropouts and _get_members(session).keys() != set(names):
            raise RequestRejectedError(
                RejectionCode.INVALID_PARTICIPANTS,
                "this site contributes only to a sum over its whole roster",
            )

    def _check_participants(
        self, session: Session, names: Collection[str], *, previous: Collection[str]
    ) -> None:
        """Require a threshold of clients from the `previous` stage, including this client."""
        assert session.cohort
        threshold = session.cohort.threshold
        participants = set(names)
        if (
            self.name not in participants
            or not participants.issubset(previous)
            or len(participants) < threshold
        ):
            raise RequestRejectedError(
                RejectionCode.INVALID_PARTICIPANTS,
                f"this site needs to be among at least {threshold} sites of the previous stage",
            )

    def _decrypt_shares(
        self, session: Session, transcript: TranscriptDigest, request: Contribute
    ) -> dict[str, SharePair]:
        records = split_chunks(request.share_records, SHARE_RECORD.itemsize)
        if not len(records) == len(request.senders) == len(set(request.senders)):
            raise RequestRejectedError(
                RejectionCode.INVALID_SHARES, "expected exactly one share record for each sender"
            )
        members = _get_members(session)
        agreement = KeyAgreement(session.channel_private_key)
        received_shares = {}
        for sender, record in zip(request.senders, records, strict=True):
            label = build_channel_label(transcript, sender, self.name)
            key = agreement.derive_key(members[sender].channel_public_key, label)
            pair = decrypt_share_pair(key, record)
            if pair is None:
                raise RequestRejectedError(
                    RejectionCode.INVALID_SHARES,
                    f"the shares from {sender} are invalid, altered or for another cohort",
                )
            received_shares[sender] = pair
        return received_shares


def _get_members(session: Session) -> dict[str, RoundKeys]:
    assert session.cohort
    return {keys.client_name: keys for keys in session.cohort.members}


def _compute_transcript(session: Session) -> TranscriptDigest:
    assert session.cohort
    return compute_transcript_digest(session.offer, session.cohort)
