"""Clients for `benchmarks.scale`, most of which skip the work that the server cannot observe.

A real client's cost is linear in the cohort's size, so 1,000 of them take over an hour a round.
An emulated client has real keys, signatures, shares and commitments. It omits its own checks, the
encryption of shares for other emulated clients, and the pairwise masks that would cancel with
theirs. Its shares lie on a line. The server's work is the same for both kinds.
"""

import time
from dataclasses import dataclass, field
from typing import cast

import numpy as np
from flwr.app import Context, Message

from fedmask.common.arrays import StateDict
from fedmask.crypto.encryption import ENCRYPTION_OVERHEAD_BYTES
from fedmask.crypto.identity import generate_identity_key, serialize_public_key, sign_message
from fedmask.crypto.key_agreement import KeyAgreement
from fedmask.crypto.shamir import SHARE_BYTES, split_secret
from fedmask.federation import messages
from fedmask.federation.adapter import GradientSum
from fedmask.federation.evaluation import EvaluationTable
from fedmask.federation.messages import ProtocolMessage
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.federation.quantization import encode_update
from fedmask.federation.secure_aggregation import (
    TranscriptDigest,
    add_mask,
    add_pairwise_masks,
    build_channel_label,
    build_survivors_statement,
    compute_commitment,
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
from fedmask.flower.grids import get_client_name
from fedmask.flower.messages import Sender, decode_message, encode_message
from fedmask_client.federation.aggregation import SecureClientAggregator, Session
from fedmask_client.federation.app import create_client_app
from fedmask_client.federation.client import Client, ClientTasks, TaskRequest

_GROUP_COUNT = 20
_GRADIENT_STD = 0.01


@dataclass
class ConstantTasks:
    """Gives every client the same result, which is computed once for each attempt.

    Attributes:
        vector: The result in the latest attempt.
    """

    privacy_mode: PrivacyMode
    weights: StateDict
    vector: QuantizedVector = field(default_factory=list)
    _attempt_id: str = ""

    def check_offer(self, offer: messages.Offer) -> None:
        """Accept every offer."""

    def run_task(self, request: TaskRequest) -> QuantizedVector:
        """Return the result for a real client."""
        return self.get_vector(request.offer, request.client_count)

    def get_vector(self, offer: messages.Offer, client_count: int) -> QuantizedVector:
        """Return a copy of the result."""
        if offer.attempt_id != self._attempt_id:
            self._attempt_id = offer.attempt_id
            self.vector = self._compute_vector(offer.task_config, client_count)
        return [segment.copy() for segment in self.vector]

    def _compute_vector(self, config: messages.TaskConfig, client_count: int) -> QuantizedVector:
        rng = np.random.default_rng(0)
        if isinstance(config, messages.TrainConfig):
            delta = {name: config.learning_rate * array for name, array in self.weights.items()}
            return encode_update(delta, 1, config, client_count, rng)
        if isinstance(config, messages.GradientConfig):
            size = len(GradientSum.create_zero(self.weights).gradient)
            return GradientSum(rng.normal(0, _GRADIENT_STD, size), _GROUP_COUNT).encode()
        return EvaluationTable(both_correct=_GROUP_COUNT).encode()


@dataclass
class _EmulatedAttempt:
    """What the emulated clients know about the current attempt."""

    offer: messages.Offer
    sessions: dict[str, Session] = field(default_factory=dict)
    members: list[messages.RoundKeys] = field(default_factory=list)
    transcript: TranscriptDigest = field(default=TranscriptDigest(""))
    revealed_shares: dict[str, bytes] = field(default_factory=dict)


class BenchmarkClients:
    """The handler of a `SimulatedGrid` with one worker.

    Args:
        tasks: Computes the contributions.
        client_count: The number of clients, of which the first `real_count` run the ClientApp.
        real_count: The number of real clients.
        dropout_count: How many of the last clients, which must be emulated, reject `Contribute`.

    Attributes:
        real_names: The names of the real clients.
        dropout_names: The names of those that reject `Contribute`.
        public_keys: Each client's public identity key, by name.
        cpu_seconds: Each client's CPU time so far, by name.
    """

    def __init__(
        self, tasks: ConstantTasks, *, client_count: int, real_count: int, dropout_count: int
    ) -> None:
        names = [f"site {index:04}" for index in range(client_count)]
        self.real_names = set(names[:real_count])
        self.dropout_names = set(names[client_count - dropout_count :])
        self._tasks = tasks
        self._aggregators = {
            name: SecureClientAggregator(
                name=name,
                identity_key=generate_identity_key(),
                min_cohort=3,
                pin_peers=lambda _: None,
            )
            for name in names
        }
        self._app = create_client_app(self._create_real_client)
        self._attempt: _EmulatedAttempt | None = None
        self.public_keys = {
            name: serialize_public_key(aggregator.identity_key.public_key())
            for name, aggregator in self._aggregators.items()
        }
        self.cpu_seconds = dict.fromkeys(names, 0.0)

    def handle_message(self, message: Message, context: Context) -> tuple[Message, Context]:
        """Reply for the client that `context` belongs to."""
        name = get_client_name(context)
        start_time = time.thread_time()
        if name in self.real_names:
            reply = self._app(message, context)
        else:
            request = decode_message(message, Sender.SERVER).header
            reply = Message(encode_message(self._emulate_reply(name, request)), reply_to=message)
        self.cpu_seconds[name] += time.thread_time() - start_time
        return reply, context

    def _create_real_client(self, context: Context) -> Client:
        name = get_client_name(context)
        tasks = cast("ClientTasks", self._tasks)
        return Client(name=name, aggregator=self._aggregators[name], tasks=tasks)

    def _emulate_reply(self, name: str, request: object) -> ProtocolMessage:
        if isinstance(request, messages.Publish):
            return ProtocolMessage(messages.Received())
        if isinstance(request, messages.Offer):
            if self._attempt is None or self._attempt.offer != request:
                self._attempt = _EmulatedAttempt(request)
            reply, session = self._aggregators[name].accept_offer(request)
            assert session
            self._attempt.sessions[name] = session
            return reply
        attempt = self._attempt
        assert attempt
        match request:
            case messages.Cohort():
                return self._distribute_shares(name, attempt, request)
            case messages.Contribute():
                return self._contribute_masked(name, attempt, request)
            case messages.Survivors():
                statement = build_survivors_statement(attempt.transcript, request.client_names)
                signature = sign_message(self._aggregators[name].identity_key, statement)
                return ProtocolMessage(messages.SurvivorsSignature(signature=signature))
            case _:
                return ProtocolMessage(
                    messages.RevealedShares(shares=attempt.revealed_shares[name])
                )

    def _distribute_shares(
        self, name: str, attempt: _EmulatedAttempt, cohort: messages.Cohort
    ) -> ProtocolMessage:
        if not attempt.members:
            attempt.members = cohort.members
            attempt.transcript = compute_transcript_digest(attempt.offer, cohort)
        session = attempt.sessions[name]
        agreement = KeyAgreement(session.channel_private_key)
        key_shares = split_secret(session.mask_private_key, 2, len(attempt.members))
        seed_shares = split_secret(session.self_mask_seed, 2, len(attempt.members))
        records = []
        for peer, *shares in zip(attempt.members, key_shares, seed_shares, strict=True):
            pair = SharePair(*shares)
            if peer.client_name in self.real_names:
                label = build_channel_label(attempt.transcript, name, peer.client_name)
                key = agreement.derive_key(peer.channel_public_key, label)
                records.append(encrypt_share_pair(key, pair))
            else:
                padded = b"".join(pair) + bytes(ENCRYPTION_OVERHEAD_BYTES)
                records.append(padded + b"".join(map(compute_commitment, pair)))
        return ProtocolMessage(messages.EncryptedShares(share_records=b"".join(records)))

    def _contribute_masked(
        self, name: str, attempt: _EmulatedAttempt, request: messages.Contribute
    ) -> ProtocolMessage:
        if name in self.dropout_names:
            return ProtocolMessage(messages.Rejected(reason="dropped out"))
        session = attempt.sessions[name]
        attempt.revealed_shares[name] = self._select_shares(name, attempt, request)
        peer_names = self.real_names | self.dropout_names
        peers = [keys for keys in attempt.members if keys.client_name in peer_names]
        vector = self._tasks.get_vector(attempt.offer, len(attempt.members))
        add_pairwise_masks(vector, attempt.transcript, name, session.mask_private_key, peers)
        add_mask(vector, session.self_mask_seed)
        return ProtocolMessage(messages.Contribution(), serialize_vector(vector))

    def _select_shares(
        self, name: str, attempt: _EmulatedAttempt, request: messages.Contribute
    ) -> bytes:
        """Return the shares that client `name` reveals in the last stage."""
        agreement = KeyAgreement(attempt.sessions[name].channel_private_key)
        records = split_chunks(request.share_records, SHARE_RECORD.itemsize)
        shares = []
        for sender, record in zip(attempt.members, records, strict=True):
            if sender.client_name in self.real_names:
                label = build_channel_label(attempt.transcript, sender.client_name, name)
                key = agreement.derive_key(sender.channel_public_key, label)
                pair = decrypt_share_pair(key, record)
                assert pair
                shares.append(pair.seed_share)
            elif sender.client_name in self.dropout_names:
                shares.append(record[:SHARE_BYTES])
            else:
                shares.append(record[SHARE_BYTES : 2 * SHARE_BYTES])
        return b"".join(shares)
