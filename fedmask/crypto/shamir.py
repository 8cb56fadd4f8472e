"""Shamir's secret sharing (1979) of 32-byte secrets, in a prime field.

PyCryptodome's implementation recomputes the Lagrange coefficients for each secret, in pure Python
arithmetic over GF(2^128), which takes minutes for a cohort of 300 clients.
"""

import math
import secrets
from collections.abc import Mapping
from functools import lru_cache

SECRET_BYTES = 32
SHARE_BYTES = 33

_SECRET_MODULUS = 1 << (8 * SECRET_BYTES)
_FIELD_PRIME = _SECRET_MODULUS + 297  # the smallest prime that exceeds every secret


def split_secret(secret: bytes, threshold: int, share_count: int) -> list[bytes]:
    """Split `secret` into the shares with indices 1 to `share_count`, each of `SHARE_BYTES`.

    Any `threshold` shares reconstruct the secret, and fewer reveal nothing about it.
    """
    if len(secret) != SECRET_BYTES:
        raise ValueError(f"secret has {len(secret)} bytes, expected {SECRET_BYTES}")
    if not 1 <= threshold <= share_count:
        raise ValueError(f"threshold={threshold} is not between 1 and share_count={share_count}")
    coefficients = [secrets.randbelow(_FIELD_PRIME) for _ in range(threshold - 1)]
    coefficients.append(int.from_bytes(secret))
    return [
        _evaluate_polynomial(coefficients, index).to_bytes(SHARE_BYTES)
        for index in range(1, share_count + 1)
    ]


def combine_shares(shares: Mapping[int, bytes]) -> bytes:
    """Reconstruct a secret from shares by index. Too few or wrong shares give a wrong value.

    The time is linear in the number of shares if the previous call had the same indices, in the
    same order, and quadratic otherwise.
    """
    coefficients = _compute_lagrange_coefficients(tuple(shares))
    value = int(math.sumprod(coefficients, map(int.from_bytes, shares.values()))) % _FIELD_PRIME
    return (value % _SECRET_MODULUS).to_bytes(SECRET_BYTES)


def _evaluate_polynomial(coefficients: list[int], point: int) -> int:
    """Apply Horner's method to `coefficients`, whose last element is the constant term."""
    value = 0
    for coefficient in coefficients:
        value = (value * point + coefficient) % _FIELD_PRIME
    return value


@lru_cache(maxsize=1)  # The indices are public, so the cache holds no secret.
def _compute_lagrange_coefficients(indices: tuple[int, ...]) -> tuple[int, ...]:
    """Return the weight of the share at each index in the polynomial's value at 0."""
    numerator = math.prod(indices) % _FIELD_PRIME
    denominators = (
        index * math.prod(other - index for other in indices if other != index) for index in indices
    )
    return tuple(
        numerator * pow(denominator % _FIELD_PRIME, -1, _FIELD_PRIME) % _FIELD_PRIME
        for denominator in denominators
    )
