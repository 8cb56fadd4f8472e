"""The fixed-size records in which a client sends each peer its shares, through the server.

A cohort of n clients exchanges n² records, so they are binary, and the server routes them as an
array. A record holds the encrypted `SharePair`, and then a commitment to each of the two shares.
The recipient checks the commitments, and the server checks the revealed share against them.
"""

from typing import NamedTuple

import numpy as np
from cryptography.exceptions import InvalidTag

from fedmask.crypto.encryption import ENCRYPTION_OVERHEAD_BYTES, decrypt, encrypt
from fedmask.crypto.shamir import SHARE_BYTES
from fedmask.federation.secure_aggregation import COMMITMENT_BYTES, compute_commitment

_CIPHERTEXT_BYTES = 2 * SHARE_BYTES + ENCRYPTION_OVERHEAD_BYTES

SHARE_RECORD = np.dtype(
    [
        ("ciphertext", f"V{_CIPHERTEXT_BYTES}"),
        ("key_share_commitment", f"V{COMMITMENT_BYTES}"),
        ("seed_share_commitment", f"V{COMMITMENT_BYTES}"),
    ]
)


class SharePair(NamedTuple):
    """One recipient's shares of a client's mask private key and of its self-mask seed."""

    key_share: bytes
    seed_share: bytes


def encrypt_share_pair(key: bytes, pair: SharePair) -> bytes:
    """Return the record of `pair`, for the recipient that has the channel `key`."""
    return encrypt(key, b"".join(pair)) + _compute_commitments(pair)


def decrypt_share_pair(key: bytes, record: bytes) -> SharePair | None:
    """Return the shares in `record`, or None unless they are authentic and as committed."""
    if len(record) != SHARE_RECORD.itemsize:
        return None
    try:
        pair = SharePair(*split_chunks(decrypt(key, record[:_CIPHERTEXT_BYTES]), SHARE_BYTES))
    except InvalidTag:
        return None
    # Without this check, the server would attribute the sender's wrong share to the recipient.
    return pair if record[_CIPHERTEXT_BYTES:] == _compute_commitments(pair) else None


def split_chunks(content: bytes, chunk_bytes: int) -> list[bytes]:
    """Split concatenated shares or records. The last chunk is shorter if `content` is truncated."""
    return [content[start : start + chunk_bytes] for start in range(0, len(content), chunk_bytes)]


def _compute_commitments(pair: SharePair) -> bytes:
    return b"".join(map(compute_commitment, pair))
