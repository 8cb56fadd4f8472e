"""Long-term ECDSA keys. The curve is P-384, which Flower's node authentication also accepts."""

import hashlib
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fedmask.common.errors import StorageError

IdentityKey = ec.EllipticCurvePrivateKey

_FINGERPRINT_BYTES = 16


def generate_identity_key() -> IdentityKey:
    """Generate a P-384 private key."""
    return ec.generate_private_key(ec.SECP384R1())


def serialize_private_key(key: IdentityKey) -> bytes:
    """Encode `key` as unencrypted PKCS #8 PEM."""
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def serialize_public_key(key: ec.EllipticCurvePublicKey) -> bytes:
    """Encode `key` as PEM, the form in which public keys are stored, sent and compared."""
    return key.public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )


def read_identity_key(path: Path) -> IdentityKey:
    """Read a PEM private key from a file, or raise `StorageError` if it is damaged."""
    return parse_identity_key(path.read_bytes(), path)


def parse_identity_key(pem: bytes, source: object) -> IdentityKey:
    """Decode a PEM private key, or raise a `StorageError` that names `source`."""
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        key = serialization.load_pem_private_key(pem, password=None)
        if isinstance(key, IdentityKey):
            return key
    raise StorageError(f"{source}: the key is damaged", "restore it from a backup")


def parse_public_key(pem: bytes) -> ec.EllipticCurvePublicKey:
    """Decode a PEM public key, or raise `ValueError` unless it is a valid P-384 key."""
    with suppress(UnsupportedAlgorithm):
        key = serialization.load_pem_public_key(pem)
        if isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name == ec.SECP384R1.name:
            return key
    raise ValueError("not a P-384 key")


def compute_fingerprint(public_pem: bytes) -> str:
    """Return a public key's truncated SHA-256 digest, as eight groups of four hex digits."""
    return hashlib.sha256(public_pem).digest()[:_FINGERPRINT_BYTES].hex("-", bytes_per_sep=2)


def sign_message(key: IdentityKey, message: bytes) -> bytes:
    """Sign `message` with ECDSA and SHA-384."""
    return key.sign(message, ec.ECDSA(hashes.SHA384()))


def verify_signature(public_pem: bytes, signature: bytes, message: bytes) -> bool:
    """Return whether the owner of `public_pem` signed `message`. A malformed key gives False."""
    try:
        parse_public_key(public_pem).verify(signature, message, ec.ECDSA(hashes.SHA384()))
    except (InvalidSignature, ValueError):
        return False
    return True
