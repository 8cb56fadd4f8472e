"""Authenticated encryption with AES-256-GCM, and the AES-256-CTR keystream."""

import os

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

KEY_BYTES = 32

_NONCE_BYTES = 12
_TAG_BYTES = 16
_INITIAL_COUNTER = bytes(16)

ENCRYPTION_OVERHEAD_BYTES = _NONCE_BYTES + _TAG_BYTES


def encrypt(key: bytes, plaintext: bytes, associated_data: bytes = b"") -> bytes:
    """Encrypt `plaintext`, and return a random nonce followed by the ciphertext and its tag."""
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + AESGCM(key).encrypt(nonce, plaintext, associated_data)


def decrypt(key: bytes, ciphertext: bytes, associated_data: bytes = b"") -> bytes:
    """Decrypt the output of `encrypt`.

    Raises:
        cryptography.exceptions.InvalidTag: One of the arguments differs from the encryption's.
        ValueError: `ciphertext` is too short to contain a nonce.
    """
    nonce = ciphertext[:_NONCE_BYTES]
    return AESGCM(key).decrypt(nonce, ciphertext[_NONCE_BYTES:], associated_data)


class Keystream:
    """Expands a seed of `KEY_BYTES` into pseudorandom bytes. A seed must mask only one message."""

    def __init__(self, seed: bytes) -> None:
        self._encryptor = Cipher(algorithms.AES256(seed), modes.CTR(_INITIAL_COUNTER)).encryptor()

    def read_bytes(self, byte_count: int) -> bytes:
        """Return the next `byte_count` bytes."""
        return self._encryptor.update(bytes(byte_count))
