"""Flower's node authentication: each request carries a public key and a signed timestamp."""

import time
from base64 import b64decode, b64encode
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache

from flwr.common.constant import SYSTEM_TIME_TOLERANCE, TIMESTAMP_HEADER, TIMESTAMP_TOLERANCE
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER, FLEET_HTTP_SIGNATURE_HEADER
from flwr.supercore.primitives.asymmetric import bytes_to_public_key, sign_message, verify_signature

from fedmask.crypto.identity import IdentityKey, serialize_public_key

# A signature is valid for 5 minutes anyway. Reusing it saves both sides most ECDSA operations.
_SIGNATURE_REUSE_SECONDS = 30
_MAX_CACHED_SIGNATURES = 4096


class RequestSigner:
    """Creates a site's authentication headers."""

    def __init__(self, identity_key: IdentityKey) -> None:
        self._identity_key = identity_key
        self._headers: dict[str, str] = {}
        self._signed_at = 0.0

    def get_headers(self) -> dict[str, str]:
        """Return headers with a recent timestamp, also after a suspend or a clock change."""
        if not 0 <= time.time() - self._signed_at < _SIGNATURE_REUSE_SECONDS:
            timestamp = datetime.now(UTC).isoformat()
            public_key = serialize_public_key(self._identity_key.public_key())
            signature = sign_message(self._identity_key, timestamp.encode())
            self._headers = {
                FLEET_HTTP_PUBLIC_KEY_HEADER: b64encode(public_key).decode(),
                FLEET_HTTP_SIGNATURE_HEADER: b64encode(signature).decode(),
                TIMESTAMP_HEADER: timestamp,
            }
            self._signed_at = time.time()
        return self._headers


def get_claimed_key(headers: Mapping[str, str]) -> bytes:
    """Return the unverified public key in a request's headers, or b"" if there is none."""
    try:
        return b64decode(headers.get(FLEET_HTTP_PUBLIC_KEY_HEADER, ""))
    except ValueError:
        return b""


def is_signed_by(headers: Mapping[str, str], public_key: bytes) -> bool:
    """Return whether a request's headers have a recent timestamp that `public_key` verifies."""
    try:
        timestamp = headers[TIMESTAMP_HEADER]
        age_seconds = (datetime.now(UTC) - datetime.fromisoformat(timestamp)).total_seconds()
        if not -SYSTEM_TIME_TOLERANCE < age_seconds < TIMESTAMP_TOLERANCE + SYSTEM_TIME_TOLERANCE:
            return False
        _check_signature(public_key, timestamp, headers[FLEET_HTTP_SIGNATURE_HEADER])
    except (KeyError, ValueError, TypeError):
        return False
    return True


@lru_cache(maxsize=_MAX_CACHED_SIGNATURES)
def _check_signature(public_key: bytes, timestamp: str, signature: str) -> None:
    """Raise `ValueError` for an invalid signature, which therefore never enters the cache."""
    decoded = b64decode(signature, validate=True)
    if not verify_signature(bytes_to_public_key(public_key), timestamp.encode("ascii"), decoded):
        raise ValueError("invalid signature")
