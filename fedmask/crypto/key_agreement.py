"""X25519 key agreement. Private and public keys are raw strings of 32 bytes."""

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedmask.crypto.encryption import KEY_BYTES


class KeyAgreement:
    """Derives keys from one private key, whose loading costs as much as an exchange."""

    def __init__(self, private_key: bytes) -> None:
        self._private_key = X25519PrivateKey.from_private_bytes(private_key)

    def derive_key(self, peer_public_key: bytes, label: bytes) -> bytes:
        """Derive a symmetric key with HKDF-SHA256. Each `label` gives an independent key."""
        peer = X25519PublicKey.from_public_bytes(peer_public_key)
        shared_secret = self._private_key.exchange(peer)
        return HKDF(hashes.SHA256(), KEY_BYTES, salt=None, info=label).derive(shared_secret)


# Every X25519 scalar is a multiple of the cofactor, so any one maps all low-order points to zero.
_PROBE = KeyAgreement(bytes(KEY_BYTES))


def derive_public_key(private_key: bytes) -> bytes:
    """Return the public key that belongs to `private_key`."""
    return X25519PrivateKey.from_private_bytes(private_key).public_key().public_bytes_raw()


def is_valid_public_key(public_key: bytes) -> bool:
    """Return False for a wrong length, and for a low-order point, whose shared secret is zero."""
    try:
        _PROBE.derive_key(public_key, b"")
    except ValueError:
        return False
    return True
