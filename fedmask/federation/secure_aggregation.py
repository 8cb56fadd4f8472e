"""The parts of secure aggregation (Bonawitz et al. 2017, figure 4) that both sides compute.

Every signed statement, derived key and commitment has its own label. Round keys are signed with
the whole offer. Everything after them is bound to the transcript: the offer and the whole cohort.
A cohort has each member's fresh keys, so nothing is valid in another attempt, even under a repeated
offer, or between two clients that were shown different members or thresholds.
"""

import hashlib
import json
from collections.abc import Sequence
from typing import NewType

import numpy as np

from fedmask.common.schema import to_json
from fedmask.crypto.encryption import Keystream
from fedmask.crypto.identity import verify_signature
from fedmask.crypto.key_agreement import KeyAgreement, is_valid_public_key
from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask.federation.messages import AttemptOffer, Cohort, RoundKeys
from fedmask.federation.vectors import QuantizedVector, apply_stream

COMMITMENT_BYTES = 32

# The other hashed statements are JSON arrays, so none of them has this prefix.
_COMMITMENT_PREFIX = b"fedmask v2 commitment "

TranscriptDigest = NewType("TranscriptDigest", str)


def compute_min_threshold(client_count: int, min_cohort_size: int) -> int:
    """Return the lowest safe threshold, which is more than two thirds of `client_count`.

    A server that misreports dropouts then cannot collect both secrets of any client.
    """
    return max(min_cohort_size, 2 * client_count // 3 + 1)


def compute_transcript_digest(offer: AttemptOffer, cohort: Cohort) -> TranscriptDigest:
    """Hash an offer with its cohort's round keys, their order, and its threshold."""
    transcript = _encode_statement("transcript", to_json(offer), to_json(cohort))
    return TranscriptDigest(hashlib.sha256(transcript).hexdigest())


def compute_commitment(secret: bytes) -> bytes:
    """Commit to a seed or a share. Both are uniformly random, so the hash needs no salt."""
    return hashlib.sha256(_COMMITMENT_PREFIX + secret).digest()


def build_keys_statement(offer: AttemptOffer, keys: RoundKeys) -> bytes:
    """Return the bytes that `keys.signature` signs."""
    values = [keys.mask_public_key, keys.channel_public_key, keys.seed_commitment]
    return _encode_statement(
        "keys", to_json(offer), keys.client_name, [value.hex() for value in values]
    )


def build_survivors_statement(transcript: TranscriptDigest, survivors: Sequence[str]) -> bytes:
    """Return the bytes that a client signs to confirm the sorted list of `survivors`."""
    return _encode_statement("survivors", transcript, list(survivors))


def build_mask_label(transcript: TranscriptDigest, client_name: str, peer_name: str) -> bytes:
    """Return the key-derivation label of a pairwise mask, which is the same for both clients."""
    return _encode_statement("mask", transcript, sorted([client_name, peer_name]))


def build_channel_label(transcript: TranscriptDigest, sender: str, recipient: str) -> bytes:
    """Return the key-derivation label for the shares that `sender` encrypts for `recipient`."""
    return _encode_statement("channel", transcript, sender, recipient)


def check_round_keys(keys: RoundKeys, offer: AttemptOffer) -> None:
    """Raise `RequestRejectedError` unless `keys` are signed for `offer`, and usable."""
    statement = build_keys_statement(offer, keys)
    if not verify_signature(keys.identity_public_key, keys.signature, statement):
        raise RequestRejectedError(
            RejectionCode.INVALID_KEY_SIGNATURE,
            f"the round keys of {keys.client_name} are not signed for this attempt, model and task",
        )
    public_keys = [keys.mask_public_key, keys.channel_public_key]
    if (
        len(keys.seed_commitment) != COMMITMENT_BYTES  # The server relays it to every member.
        or keys.mask_public_key == keys.channel_public_key
        or not all(map(is_valid_public_key, public_keys))
    ):
        raise RequestRejectedError(
            RejectionCode.DEGENERATE_KEY,
            f"the round keys of {keys.client_name} are malformed, equal or of low order",
        )


def add_mask(vector: QuantizedVector, seed: bytes) -> None:
    """Add the keystream of `seed` to `vector`, in place. A seed must mask only one vector."""
    apply_stream(np.add, vector, Keystream(seed).read_bytes)


def subtract_mask(vector: QuantizedVector, seed: bytes) -> None:
    """Subtract the keystream of `seed` from `vector`, in place."""
    apply_stream(np.subtract, vector, Keystream(seed).read_bytes)


def add_pairwise_masks(
    vector: QuantizedVector,
    transcript: TranscriptDigest,
    client_name: str,
    mask_private_key: bytes,
    peers: Sequence[RoundKeys],
) -> None:
    """Apply one mask for each peer, in place. The peer applies it with the opposite sign."""
    agreement = KeyAgreement(mask_private_key)
    for peer in peers:
        label = build_mask_label(transcript, client_name, peer.client_name)
        seed = agreement.derive_key(peer.mask_public_key, label)
        if client_name < peer.client_name:
            add_mask(vector, seed)
        else:
            subtract_mask(vector, seed)


def _encode_statement(purpose: str, *values: str | list[str]) -> bytes:
    return json.dumps([f"fedmask v2 {purpose}", *values]).encode()
